"""The tokens of summaries. No event tells of them, so they are read off the run's usage.

Not all that the usage gains is new: a subagent in the background has recorded its own tokens, and
hands them over between turns. So only what is gained while a model is being asked counts.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lite_agent.core import Context, Event, Usage, events


class Summaries:
    """Follows one run's usage."""

    def __init__(self) -> None:
        self._seen: Mapping[str, Usage] = {}

    def skip(self, ctx: Context[Any]) -> None:
        """What has been used so far is no summary's."""
        self._seen = ctx.usage_by_model

    def before(self, ctx: Context[Any], event: Event) -> dict[str, Usage]:
        """What summaries used just before this event, by model."""
        match event:
            case events.CompactionEvent(agent_id=None):
                return self._gained(ctx, {})
            case events.Diagnostic(code="compactor_failed", agent_id=None):
                return self._gained(ctx, {})
            case events.ModelCallEnd(agent_id=str()):  # a subagent hands its usage up only now
                return self._gained(ctx, {event.model: event.usage})
            case events.ModelCallEnd() | events.TurnStart() | events.TurnEnd():
                self.skip(ctx)
        return {}

    def _gained(self, ctx: Context[Any], told: Mapping[str, Usage]) -> dict[str, Usage]:
        seen, self._seen = self._seen, ctx.usage_by_model
        gained = {}
        for model, now in self._seen.items():
            known = seen.get(model, Usage()) + told.get(model, Usage())
            if now.total_tokens > known.total_tokens:
                read = now.input_tokens - known.input_tokens
                gained[model] = Usage(read, now.output_tokens - known.output_tokens)
        return gained

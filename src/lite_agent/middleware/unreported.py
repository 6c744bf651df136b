"""Estimates of the tokens that a server does not report, for `Budget`.

A layer sees its own agent's requests, but only the events of a subagent. So a subagent is taken to
begin with its parent's system prompt and tools, and the reply that gave it its task.
"""

from __future__ import annotations

from lite_agent.core import Context, Event, History, ModelRequest, Usage
from lite_agent.strategies.compactors.tokens import (
    estimate_tokens,
    message_tokens,
    part_tokens,
    request_tokens,
)


class UnreportedUsage:
    """Follows one run and its subagents."""

    def __init__(self) -> None:
        self.by_model: dict[str, Usage] = {}
        self._request = ModelRequest(messages=History())
        self._conversation: History = History()  # as it was when that request was made
        self._last_reply = 0
        self._sizes: dict[str, int] = {}  # of each subagent's messages
        self._uncounted: dict[str | None, str] = {}  # the model whose reply an agent is to log

    def see_request(self, ctx: Context, request: ModelRequest) -> None:
        """Take note of the agent's own request."""
        self._request, self._conversation = request, ctx.messages

    def see_event(self, ctx: Context, event: Event) -> None:
        """Count what a model call left out of its usage."""
        agent = event.agent_id
        if agent is not None:
            self._sizes[agent] = _size_after(event, self._sizes.get(agent, self._last_reply))
        if event.type == "model_call_end" and event.usage.model_calls:
            if not event.usage.input_tokens:
                size = estimate_tokens(ctx.messages) if agent is None else self._sizes[agent]
                around = request_tokens(self._request) - estimate_tokens(self._conversation)
                self._add(event.model, Usage(input_tokens=max(size + around, 1)))
            if not (event.usage.output_tokens or event.error):
                self._uncounted[agent] = event.model
        elif event.type == "message":
            self._last_reply = message_tokens(event.message)
            if (model := self._uncounted.pop(agent, None)) is not None:
                self._add(model, Usage(output_tokens=self._last_reply))

    def _add(self, model: str, usage: Usage) -> None:
        self.by_model[model] = self.by_model.get(model, Usage()) + usage


def _size_after(event: Event, size: int) -> int:
    """The size of a subagent's messages after one of its events."""
    if event.type == "message" or event.type == "steer":
        return size + message_tokens(event.message)
    if event.type == "tool_result" and event.parent_id is None:
        return size + part_tokens(event.result)
    if event.type == "compaction":
        return size * event.after // max(event.before, 1)
    return event.tokens if event.type == "context_status" else size

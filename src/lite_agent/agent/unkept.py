"""Telling a caller who names a session twice that an agent with no checkpointer has not kept it."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

from lite_agent.core import ConfigError, RunResult
from lite_agent.core.lifecycle.execute import execute_run
from lite_agent.core.run.config import AgentConfig, RunRequest

UNKEPT_IDS = 10_000


class UnkeptSessions:
    """The ids that the last runs of such an agent were given."""

    def __init__(self) -> None:
        self._ids: OrderedDict[str, None] = OrderedDict()

    async def execute(
        self, config: AgentConfig, request: RunRequest, *arguments: Any, **options: Any
    ) -> RunResult[Any]:
        """`execute_run`, unless the caller seems to expect that the model remembers."""
        if request.session_id in self._ids and request.history is None:
            raise ConfigError(
                f"Session {request.session_id!r} has had a run, but this agent has no "
                "checkpointer, so the model would not remember it. Give the agent one, or pass "
                "history=result.messages, or history=[] to begin anew."
            )
        result = await execute_run(config, request, *arguments, **options)
        self._ids[request.session_id] = None
        if len(self._ids) > UNKEPT_IDS:
            self._ids.popitem(last=False)
        return result

"""One agent's run on an open session, and its place in the tree of runs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lite_agent.core.log.entries import Spent
from lite_agent.core.log.writer import RunLog
from lite_agent.core.model import NO_USAGE, StopReason, Usage
from lite_agent.core.protocols import ModelProvider, Tool
from lite_agent.core.run.active_call import ActiveCall, FinalOutput
from lite_agent.core.run.config import AgentConfig, RunRequest
from lite_agent.core.run.control import RunControl
from lite_agent.core.run.session import OpenSession
from lite_agent.core.run.slots import Slots
from lite_agent.foundation.frozen import frozen_by_keyword


@frozen_by_keyword
class Parent:
    """What a subagent's run knows of the run that gave it its task."""

    run: ActiveRun
    call: ActiveCall | None
    """The call that waits for the subagent; None if it works in the background."""
    agent_id: str
    """What the parent's events call the subagent."""
    relay_calls: bool
    """Whether the subagent's calls pass the parent's layers."""


class ActiveRun:
    """What a `Context` shows of a run. All that outlives the run is in its log."""

    def __init__(
        self,
        config: AgentConfig,
        request: RunRequest,
        control: RunControl,
        session: OpenSession,
        log: RunLog,
        parent: Parent | None = None,
    ) -> None:
        self.config = config
        self.request = request
        self.control = control
        self.session = session
        self.log = log
        self.parent = parent
        self.ancestors: tuple[ActiveRun, ...] = (
            (parent.run, *parent.run.ancestors) if parent else ()
        )
        self.emit = control.bus.publish
        self.slots = Slots(config.max_parallel_calls)
        self.scratch: dict[Any, Any] = {}
        self.usage: dict[str, Usage] = {}
        self.turn = 0
        self.tools: Mapping[str, Tool] = config.tools_by_name
        self.last_model: ModelProvider | None = None
        self.model_errors: dict[str, BaseException] = {}
        self.output: FinalOutput | None = None
        self._stop_reason: StopReason | None = None

    @property
    def stopping(self) -> StopReason | None:
        """Why the run is to end. Of a parent's reasons, only a budget stops background work."""
        if self._stop_reason or self.parent is None:
            return self._stop_reason
        above = self.parent.run.stopping
        if above is None or above == "budget":
            return above
        return "aborted" if self.parent.call else None

    def stop(self, reason: StopReason) -> None:
        """Start no more model calls and tools."""
        self._stop_reason = self._stop_reason or reason

    def spend(self, model: str, usage: Usage) -> None:
        """Count usage for the session, and for this run and each one above it."""
        self.log.stage(Spent(model, usage))
        for run in (self, *self.ancestors):
            run.usage[model] = run.usage.get(model, NO_USAGE) + usage

    def runs_to_pass(self, call: ActiveCall) -> list[ActiveRun]:
        """The runs whose layers a call of this run passes, this one first."""
        runs = [self]
        if self.parent and not call.tool.traits.internal:
            while (parent := runs[-1].parent) and parent.relay_calls:
                runs.append(parent.run)
        return runs

    async def acquire_slots(self, call: ActiveCall) -> None:
        """Wait until a call's tool may run."""
        for run in self.runs_to_pass(call):
            await run.slots.acquire(call)
            if run.parent and run.parent.call is None:  # a tool up there may be waiting for it
                break

    def release_slots(self, call: ActiveCall) -> None:
        """Give back what a call holds, if anything."""
        for run in (self, *self.ancestors):
            run.slots.release(call)

"""The two layers that tie a subagent's run to its parent's.

The inner one makes each of the child's calls a call of the parent's tool, so that it passes every
ancestor's layers, and hands events and usage up.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import astuple, replace
from typing import Any

from lite_agent.agent.subagent_log import SubagentLog
from lite_agent.core import (
    Context,
    Event,
    NextToolCall,
    Pending,
    ToolCall,
    ToolContext,
    ToolError,
    ToolOutcome,
    Usage,
)
from lite_agent.core.events import ApprovalResolved, Done, ErrorEvent, InputResolved
from lite_agent.core.frozen import frozen


@frozen
class Escalation:
    """The child's outermost layer. The parent learns at once what waits, lest it be lost."""

    parent: ToolContext[Any]
    relay: Relay

    async def wrap_tool_call(
        self, ctx: ToolContext[Any], call: ToolCall, call_next: NextToolCall
    ) -> ToolOutcome:
        """Pass on a question of the child's own."""
        outcome = await call_next(call)
        if isinstance(outcome, Pending) and outcome.id not in self.relay.waiting:
            await self.parent.escalate(outcome)
        return outcome


class Relay:
    """The child's innermost layer."""

    def __init__(
        self, parent: ToolContext[Any], agent_id: str, log: SubagentLog, *, calls: bool
    ) -> None:
        self._relays_calls = calls
        self.waiting: dict[str, Pending] = {}  # what the ancestors' gates have asked
        self.escalated: set[str] = set()
        self._parent = parent
        self._agent_id = agent_id
        self._log = log
        self._stand_ins: dict[str | None, ToolContext[Any]] = {None: parent}
        self._failures: Counter[str] = Counter()
        self._charged: Mapping[str, Usage] = {}

    def before_agent(self, ctx: Context[Any]) -> None:
        """Share with the child what is one for the whole tree."""
        ctx.scratch["handler_lock"] = self._parent.scratch["handler_lock"]
        ctx.scratch["root_context"] = self._parent.scratch.get("root_context", self._parent)

    async def wrap_tool_call(
        self, ctx: ToolContext[Any], call: ToolCall, call_next: NextToolCall
    ) -> ToolOutcome:
        """Make the call through the parent, with the rest of the child's onion as its tool."""
        above = self._stand_ins[call.id] = self._stand_ins[ctx.parent_id]
        if ctx.tool.traits.internal or not self._relays_calls:
            return await call_next(call)
        inner: ToolOutcome | None = None

        async def execute(stand_in: ToolContext[Any], arguments: Mapping[str, Any]) -> ToolOutcome:
            nonlocal inner
            self._stand_ins[call.id] = stand_in
            inner = await call_next(replace(call, arguments=arguments))
            return inner

        call = ctx.validate(call)
        key = f"{self._agent_id}/{call.id}.{self._failures[call.id]}"
        try:
            tool = _StandIn(ctx, call, execute)
            outcome = await above.call(tool, call.arguments, key=key, agent_id=self._agent_id)
        except Exception as error:
            if not isinstance(error, ToolError):
                self._log.freeze()
            raise
        if not isinstance(outcome, Pending):
            self._failures[call.id] += outcome.is_error and ctx.tool.traits.idempotent
        elif outcome is not inner:
            self.waiting[outcome.id] = outcome
        return outcome

    def on_event(self, ctx: Context[Any], event: Event) -> None:
        """Hand usage and events up, and a stop down."""
        if event.type in ("model_call_end", "turn_start", "turn_end"):
            self._charge(ctx.usage_by_model)
        if isinstance(event, Done | ErrorEvent):
            return
        if (
            isinstance(event, ApprovalResolved | InputResolved)
            and event.pending.id in self.escalated
        ):
            return
        self._parent.publish(replace(event, agent_id=event.agent_id or self._agent_id))
        if event.type == "turn_start" and self._parent.stopping:
            ctx.stop("budget" if self._parent.stopping == "budget" else "aborted")

    def _charge(self, spent: Mapping[str, Usage]) -> None:
        for model, usage in spent.items():
            before = self._charged.get(model, Usage())
            if usage != before:
                more = (
                    now - then for now, then in zip(astuple(usage), astuple(before), strict=True)
                )
                self._parent.spend(model, Usage(*more))
        self._charged = spent


class _StandIn:
    """A child's tool as the parent's layers see it. Running it goes on with the child's call."""

    def __init__(self, ctx: ToolContext[Any], call: ToolCall, execute: Any) -> None:
        self.name, self.description, self.schema = call.name, ctx.tool.description, ctx.tool.schema
        self.traits = replace(ctx.tool.traits, timeout=None)
        self.execute = execute
        self._ctx, self._call = ctx, call

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ctx.tool, name)  # what else it tells policies, such as `workdir`

    def validate(self, arguments: Mapping[str, Any], /) -> Mapping[str, Any]:
        return self._ctx.validate(replace(self._call, arguments=arguments)).arguments

"""An agent as another agent's tool, made of public seams alone.

The child's log is stored as entries of the parent's, so both are resumed, forked and deleted
together. A layer at the centre of the child's onion makes each of its calls a call of the parent's
tool, so it passes every ancestor's layers, and hands events and usage up.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from typing import TYPE_CHECKING, Any

import anyio

from lite_agent.core import (
    Context,
    Decision,
    Event,
    NextToolCall,
    Pending,
    RunResult,
    SessionInfo,
    StorageError,
    ToolCall,
    ToolContext,
    ToolError,
    ToolOutcome,
    Traits,
    Usage,
)
from lite_agent.core.events import ApprovalResolved, Done, ErrorEvent, InputResolved

if TYPE_CHECKING:
    from lite_agent.agent.agent import Agent


@dataclass(frozen=True, slots=True)
class AgentTool:
    """Runs an agent on a prompt, in a conversation of its own."""

    agent: Agent[Any, Any]
    name: str
    description: str
    traits = Traits(resumable=True)

    @property
    def schema(self) -> Mapping[str, Any]:
        """One string."""
        about = "The whole task. The agent sees nothing of this conversation."
        prompt = {"type": "string", "description": about}
        return {"type": "object", "properties": {"prompt": prompt}, "required": ["prompt"]}

    def validate(self, arguments: Mapping[str, Any], /) -> Mapping[str, Any]:
        """Demand a prompt that says something."""
        prompt = arguments.get("prompt")
        if not isinstance(prompt, str) or not prompt.strip():
            raise ToolError("Give the task as a string, in `prompt`.")
        return {"prompt": prompt}

    async def execute(self, ctx: ToolContext[Any], arguments: Mapping[str, Any], /) -> object:
        """Run the child, or continue it, until it ends or needs a decision that nobody has made."""
        log = _LogInParent(ctx)
        relay = _Relay(ctx, f"{self.name}:{ctx.tool_call.id}", log)
        child = self.agent.variant(
            middleware=[_Escalation(ctx, relay), *self.agent.middleware, relay],
            checkpointer=log if ctx.can_suspend else None,
        )
        decisions: dict[str, Decision] = {}
        while True:
            async with child.run(
                None if decisions else arguments["prompt"],
                session_id=f"{ctx.session_id}/{ctx.tool_call.id}",
                request_id="task",
                decisions=decisions,
                deps=ctx.deps,
                take_over=True,  # the parent's run holds the session
            ) as run:
                try:
                    result = await run.result()
                except anyio.get_cancelled_exc_class():
                    log.freeze()
                    raise
            if result.stop_reason != "suspended":
                return self._answer(result)
            outcomes = {it.id: await ctx.escalate(it) for it in result.pending}
            decisions = {id: it for id, it in outcomes.items() if not isinstance(it, Pending)}
            relay.escalated |= decisions.keys()
            if not decisions:
                return next(iter({**outcomes, **relay.waiting}.values()))

    def _answer(self, result: RunResult[Any]) -> object:
        if result.stop_reason != "stop":
            said = f" It last said: {result.text}" if result.text else ""
            raise ToolError(f"{self.name} ended early ({result.stop_reason}).{said}")
        return result.output

    async def aclose(self) -> None:
        """Close the agent."""
        await self.agent.aclose()


@dataclass(frozen=True, slots=True)
class _Escalation:
    """The child's outermost layer. The parent learns at once what waits, lest it be lost."""

    parent: ToolContext[Any]
    relay: _Relay

    async def wrap_tool_call(
        self, ctx: ToolContext[Any], call: ToolCall, call_next: NextToolCall
    ) -> ToolOutcome:
        outcome = await call_next(call)
        if isinstance(outcome, Pending) and outcome.id not in self.relay.waiting:
            await self.parent.escalate(outcome)
        return outcome


class _Relay:
    """The child's innermost layer."""

    def __init__(self, parent: ToolContext[Any], agent_id: str, log: _LogInParent) -> None:
        self.waiting: dict[str, Pending] = {}  # what the ancestors' gates have asked
        self.escalated: set[str] = set()
        self._parent = parent
        self._agent_id = agent_id
        self._log = log
        self._stand_ins: dict[str | None, ToolContext[Any]] = {None: parent}
        self._failures: Counter[str] = Counter()
        self._charged: Mapping[str, Usage] = {}

    def before_agent(self, ctx: Context[Any]) -> None:
        ctx.scratch["handler_lock"] = self._parent.scratch["handler_lock"]

    async def wrap_tool_call(
        self, ctx: ToolContext[Any], call: ToolCall, call_next: NextToolCall
    ) -> ToolOutcome:
        above = self._stand_ins[call.id] = self._stand_ins[ctx.parent_id]
        if ctx.tool.traits.internal:
            return await call_next(call)
        inner: ToolOutcome | None = None

        async def execute(stand_in: ToolContext[Any], arguments: Mapping[str, Any]) -> ToolOutcome:
            nonlocal inner
            self._stand_ins[call.id] = stand_in
            inner = await call_next(replace(call, arguments=arguments))
            return inner

        call = ctx.validate(call)
        key = f"{call.id}.{self._failures[call.id]}"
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


class _LogInParent:
    """A checkpointer with one session, and one writer: the parent's run."""

    def __init__(self, ctx: ToolContext[Any]) -> None:
        self._ctx = ctx
        self._kind = f"agent:{ctx.tool_call.id}"
        self._frozen = False

    def freeze(self) -> None:
        """Leave the log as a crash would. The parent knows which calls wait; the child does not."""
        self._frozen = True

    async def append(self, session_id: str, entries: Sequence[bytes], expected_head: int, /) -> int:
        if self._frozen:
            raise StorageError("The parent's run is ending.")
        await self._ctx.flush()  # if the parent's log has failed, add nothing to it
        lines = [entry.decode() for entry in entries]
        await self._ctx.append(self._kind, {"v": 1, "after": expected_head, "entries": lines})
        return expected_head + len(entries)

    async def read(self, session_id: str, after: int = 0, /) -> Sequence[bytes]:
        await self._ctx.flush()  # what is only staged must not pass for stored
        lines: list[str] = []
        for batch in self._ctx.entries(self._kind):
            lines[batch["after"] :] = batch["entries"]
        return [line.encode() for line in lines[after:]]

    async def head(self, session_id: str, /) -> int:
        return len(await self.read(session_id))

    async def sessions(
        self, prefix: str = "", limit: int | None = None, /
    ) -> Sequence[SessionInfo]:
        return []

    async def delete(self, session_id: str, /) -> None:
        raise NotImplementedError("A subagent's log goes with its parent's session.")

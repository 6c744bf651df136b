"""An agent as another agent's tool, made of public seams alone.

The child's log is stored as entries of the parent's, so both are resumed, forked and deleted
together. A layer at the centre of the child's onion makes each of its calls a call of the parent's
tool, so it passes every ancestor's layers, and hands events and usage up.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from typing import TYPE_CHECKING, Any

from lite_agent.core import (
    Context,
    Decision,
    Event,
    NextToolCall,
    Pending,
    RunResult,
    SessionInfo,
    ToolCall,
    ToolContext,
    ToolError,
    ToolOutcome,
    Traits,
    Usage,
)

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
        relay = _Relay(ctx, f"{self.name}:{ctx.tool_call.id}")
        child = self.agent.variant(
            middleware=[*self.agent.middleware, relay],
            checkpointer=_LogInParent(ctx) if ctx.can_suspend else None,
        )
        decisions: dict[str, Decision] = {}
        while True:
            result = await child.send(
                None if decisions else arguments["prompt"],
                session_id=f"{ctx.session_id}/{ctx.tool_call.id}",
                request_id="task",
                decisions=decisions,
                deps=ctx.deps,
                take_over=True,  # the parent's run holds the session
            )
            if result.stop_reason != "suspended":
                return self._answer(result)
            outcomes = {it.id: await ctx.escalate(it) for it in result.pending}
            decisions = {id: it for id, it in outcomes.items() if not isinstance(it, Pending)}
            relay.escalated |= decisions.keys()
            if not decisions:
                return next(iter(outcomes.values()), relay.waiting)

    def _answer(self, result: RunResult[Any]) -> object:
        if result.stop_reason != "stop":
            said = f" It last said: {result.text}" if result.text else ""
            raise ToolError(f"{self.name} ended early ({result.stop_reason}).{said}")
        return result.output

    async def aclose(self) -> None:
        """Close the agent."""
        await self.agent.aclose()


class _Relay:
    """The child's innermost layer."""

    def __init__(self, parent: ToolContext[Any], agent_id: str) -> None:
        self.waiting: Pending | None = None
        self.escalated: set[str] = set()
        self._parent = parent
        self._agent_id = agent_id
        self._stand_ins: dict[str | None, ToolContext[Any]] = {None: parent}
        self._charged: Mapping[str, Usage] = {}

    def before_agent(self, ctx: Context[Any]) -> None:
        ctx.scratch["handler_lock"] = self._parent.scratch["handler_lock"]

    async def wrap_tool_call(
        self, ctx: ToolContext[Any], call: ToolCall, call_next: NextToolCall
    ) -> ToolOutcome:
        if ctx.tool.traits.internal:
            return await call_next(call)

        async def execute(above: ToolContext[Any], arguments: Mapping[str, Any]) -> ToolOutcome:
            self._stand_ins[call.id] = above
            return await call_next(replace(call, arguments=arguments))

        call = ctx.validate(call)
        outcome = await self._stand_ins[ctx.parent_id].call(
            _StandIn(ctx, call, execute), call.arguments, key=call.id, agent_id=self._agent_id
        )
        if isinstance(outcome, Pending):
            self.waiting = outcome
        return outcome

    def on_event(self, ctx: Context[Any], event: Event) -> None:
        if event.type in ("model_call_end", "turn_start", "turn_end"):
            self._charge(ctx.usage_by_model)
        told = event.type in ("approval_resolved", "input_resolved")
        if told and event.pending.id in self.escalated:  # type: ignore[union-attr]
            return
        if event.type not in ("done", "error"):
            self._parent.publish(replace(event, agent_id=event.agent_id or self._agent_id))
        if self._parent.stopping not in (None, "suspended"):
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

    async def append(self, session_id: str, entries: Sequence[bytes], expected_head: int, /) -> int:
        await self._ctx.append(self._kind, [entry.decode() for entry in entries])
        return expected_head + len(entries)

    async def read(self, session_id: str, after: int = 0, /) -> Sequence[bytes]:
        await self._ctx.flush()  # what is only staged must not pass for stored
        return [line.encode() for batch in self._ctx.entries(self._kind) for line in batch][after:]

    async def head(self, session_id: str, /) -> int:
        return len(await self.read(session_id))

    async def sessions(
        self, prefix: str = "", limit: int | None = None, /
    ) -> Sequence[SessionInfo]:
        return []

    async def delete(self, session_id: str, /) -> None:
        raise NotImplementedError("A subagent's log goes with its parent's session.")

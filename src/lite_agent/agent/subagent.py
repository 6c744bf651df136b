"""An agent at work for another, made of public seams alone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import anyio

from lite_agent.agent.relay import Escalation, Relay
from lite_agent.agent.subagent_log import SubagentLog
from lite_agent.core import (
    Decision,
    Pending,
    Prompt,
    RunResult,
    ToolContext,
    ToolError,
    Traits,
)
from lite_agent.core.frozen import frozen

if TYPE_CHECKING:
    from lite_agent.agent.agent import Agent


@frozen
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
        """Run the child, and give its output."""
        result = await self.agent.delegate(ctx, arguments["prompt"], name=self.name)
        if isinstance(result, Pending):
            return result
        if result.stop_reason != "stop":
            said = f" It last said: {result.text}" if result.text else ""
            raise ToolError(f"{self.name} ended early ({result.stop_reason}).{said}")
        return result.output

    async def aclose(self) -> None:
        """Close the agent."""
        await self.agent.aclose()


async def delegate(
    agent: Agent[Any, Any],
    ctx: ToolContext[Any],
    prompt: Prompt | None,
    name: str,
    conversation: str,
    relay_calls: bool,
) -> RunResult[Any] | Pending:
    """Run a child, or continue it, until it ends or needs a decision that nobody has made."""
    log = SubagentLog(ctx, conversation)
    relay = Relay(ctx, f"{name}:{conversation}", log, calls=relay_calls)
    layers = [Escalation(ctx, relay), *agent.middleware, relay]
    child = agent.variant(middleware=layers, checkpointer=log)
    decisions: dict[str, Decision] = {}
    while True:
        async with child.run(
            None if decisions else prompt,
            session_id=f"{ctx.session_id}/{conversation}",
            request_id=ctx.idempotency_key,
            decisions=decisions,
            deps=ctx.deps,
            on_pending="close",  # of an earlier call, which the parent has closed
            take_over=True,  # the parent's run holds the session
        ) as run:
            try:
                result = await run.result()
            except anyio.get_cancelled_exc_class():
                log.freeze()
                raise
        if result.stop_reason != "suspended":
            return result
        outcomes = {it.id: await ctx.escalate(it) for it in result.pending}
        decisions = {id: it for id, it in outcomes.items() if not isinstance(it, Pending)}
        relay.escalated |= decisions.keys()
        if not decisions:
            waiting = [it for it in outcomes.values() if isinstance(it, Pending)]
            return [*waiting, *relay.waiting.values()][0]

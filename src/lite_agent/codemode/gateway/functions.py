"""The gateway as a program sees it. One tool makes every call, so one rule covers a path."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from lite_agent.codemode.capabilities.parts import ContextIds, forwarder, ids_of
from lite_agent.codemode.gateway.batch import each
from lite_agent.codemode.gateway.service import Call, Outcome, ServiceRequest
from lite_agent.core import Pending, Tool, ToolContext, ToolResult
from lite_agent.sdk.reach import EXTERNAL
from lite_agent.strategies.function_tool import tool

if TYPE_CHECKING:
    from lite_agent.codemode.gateway.gateway import Gateway


def gateway_functions(gateway: Gateway, name: str, context: ContextIds) -> dict[str, Tool]:
    """`call`, and the two that go through it."""

    @tool(name=f"{name}_call", security=EXTERNAL)
    async def call(
        ctx: ToolContext[Any], path: str, args: dict[str, Any] | None = None, wait: bool = True
    ) -> Any:
        """Call a service, and get its result."""
        ids = await ids_of(ctx, context)
        request = ServiceRequest(path, args or {}, ctx.root.session_id, ids, ctx.log_id)
        return await (gateway.call(request) if wait else gateway.fire(request))

    async def batch(ctx: ToolContext[Any], calls: list[Call]) -> list[Outcome]:
        """Make up to 100 calls side by side. One that fails does not stop the others."""

        async def make(index: int, it: Call) -> Outcome | Pending:
            result = await ctx.call(call, {"path": it.path, "args": it.args}, key=str(index))
            if not isinstance(result, ToolResult):
                return result
            if result.is_error:
                return Outcome(False, error=result.text)
            return Outcome(True, result.value)

        outcomes = await each(calls, make)
        waiting = next((it for it in outcomes if isinstance(it, Pending)), None)
        return cast(list[Outcome], waiting or outcomes)  # a program never sees a `Pending`

    async def fire(ctx: ToolContext[Any], path: str, args: dict[str, Any] | None = None) -> None:
        """Queue a call. You are not told what comes of it."""
        return cast(None, await ctx.call(call, {"path": path, "args": args, "wait": False}))

    return {
        "call": call,
        "batch": forwarder(batch, f"{name}_batch"),
        "fire": forwarder(fire, f"{name}_fire"),
    }

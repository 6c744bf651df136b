"""The agent. A session has three model calls and two effects; the second needs approval."""

import asyncio
import os
import time
from pathlib import Path

from lite_agent import Agent, ToolContext
from lite_agent.core import AssistantMessage, ModelResponse, Text, ToolCall
from lite_agent.middleware import Permission
from lite_agent.strategies import Policy, PostgresCheckpointer

EFFECTS = ("reserve", "charge")
MODEL_SECONDS, TOOL_SECONDS = 0.1, 0.1


class Clerk:
    """A scripted model that goes by the conversation alone, so it is the same on every worker."""

    model = "clerk"

    async def complete(self, request, sink, /):
        await asyncio.sleep(MODEL_SECONDS)
        done = sum(message.role == "tool" for message in request.messages)
        part = ToolCall("", EFFECTS[done]) if done < len(EFFECTS) else Text("Ordered.")
        return ModelResponse(AssistantMessage((part,)))


def shop(url: str, ledger: Path) -> Agent:
    """Each effect is a line in `ledger`, so one that is repeated shows."""

    async def effect(ctx: ToolContext) -> str:
        await asyncio.sleep(TOOL_SECONDS / 2)
        file = os.open(ledger, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(file, f"{ctx.session_id} {ctx.tool_call.name} {time.time()}\n".encode())
        os.close(file)
        await asyncio.sleep(TOOL_SECONDS / 2)
        return "Done."

    async def reserve(ctx: ToolContext) -> str:
        return await effect(ctx)

    async def charge(ctx: ToolContext) -> str:
        return await effect(ctx)

    return Agent(
        Clerk(),
        tools=[reserve, charge],
        middleware=[Permission(Policy(allow=["reserve"], default="ask"))],
        checkpointer=PostgresCheckpointer(url),
    )

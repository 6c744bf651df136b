"""One conversation, two agents: reception hands the customer over to billing.

Who is speaking is an entry in the session's log, not a variable, so it survives a restart.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import anyio

from lite_agent import Agent, Checkpointer, Context, ModelProvider, Tool, ToolContext, tool
from lite_agent.core import ModelResponse, NextModelCall, TurnRequest
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import FakeProvider, call


@tool
async def hand_off(ctx: ToolContext, to: Literal["reception", "billing"]) -> str:
    """Pass the conversation to a colleague."""
    ctx.append("handoff", to)
    return f"You are now {to}."


@tool
async def refund(order: int) -> str:
    """Pay an order back."""
    return f"Order {order} is refunded."


@dataclass(frozen=True)
class Role:
    system: str
    tools: Sequence[Tool]


ROLES = {
    "reception": Role("Greet the customer. Hand questions of money to billing.", [hand_off]),
    "billing": Role("Settle questions of money. Hand the rest to reception.", [hand_off, refund]),
}


def speaker(ctx: Context) -> Role:
    handoffs = ctx.entries("handoff")
    return ROLES[handoffs[-1] if handoffs else "reception"]


class Handoff:
    """Gives each turn the system prompt and the tools of whoever has the conversation."""

    async def get_tools(self, ctx: Context) -> Sequence[Tool]:
        return speaker(ctx).tools

    async def wrap_model_call(
        self, ctx: Context, request: TurnRequest, call_next: NextModelCall
    ) -> ModelResponse:
        return await call_next(replace(request, system=speaker(ctx).system))


def help_desk(model: ModelProvider | str, checkpointer: Checkpointer) -> Agent:
    return Agent(model, middleware=[Handoff()], checkpointer=checkpointer)


async def main() -> None:
    sessions = MemoryCheckpointer()

    model = FakeProvider([call("hand_off", to="billing"), "Billing here. Which order?"])
    result = await help_desk(model, sessions).send("I was charged twice.", session_id="ada")
    print(result.text)

    # As after a restart: the new agent has nothing of the old one's but the log.
    model = FakeProvider([call("refund", order=42), lambda request: request.messages[-1].text])
    result = await help_desk(model, sessions).send("Order 42.", session_id="ada")
    print(result.text)


if __name__ == "__main__":
    anyio.run(main)

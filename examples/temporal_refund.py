"""A refund waits for approval on Temporal, and outlives the worker that asked for it.

Run `temporal server start-dev`, and then:

    python examples/temporal_refund.py localhost:7233 postgresql://localhost/agents
"""

import asyncio
import sys
from uuid import uuid4

from temporalio.client import Client

from lite_agent import Agent, Approve, ToolContext
from lite_agent.integrations.temporal import Fleet, agent_worker
from lite_agent.middleware import Permission
from lite_agent.strategies import Policy, PostgresCheckpointer
from lite_agent.testing import FakeProvider, call


def refund(ctx: ToolContext[str], order: int) -> str:
    """Pay an order back."""
    print(f"Refunding order {order} for {ctx.deps}.")
    return "Paid."


def customer_of(session_id: str) -> str:
    return session_id.partition(":")[0]


async def main(address: str, database: str) -> None:
    client, store = await Client.connect(address), PostgresCheckpointer(database)
    agent = Agent(
        FakeProvider([call("refund", order=42), "Order 42 is refunded."]),
        tools=[refund],
        middleware=[Permission(Policy(default="ask"))],
        checkpointer=store,
    )
    fleet, session = Fleet(client, store, task_queue="refunds"), f"ann:{uuid4()}"

    async with agent:
        async with agent_worker(client, agent, task_queue="refunds", deps=customer_of):
            waiting = await fleet.send("Refund order 42.", session_id=session)
        (pending,) = waiting.pending
        print("Waiting for approval of", pending.call.name, pending.call.arguments)
        print("The first worker is gone.")

        async with agent_worker(client, agent, task_queue="refunds", deps=customer_of):
            done = await fleet.decide(session, {pending.id: Approve(by="bob")})
        print(done.text)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))

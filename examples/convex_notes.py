"""Keep notes in Convex, through `db` and the gateway, while a sink forwards the run's steps.

Deploy `convex_app/` and set CONVEX_URL and CONVEX_DEPLOY_KEY. Without them, a stand-in answers.
"""

import os
from uuid import uuid4

import anyio

from lite_agent import Agent
from lite_agent.codemode import CodeMode
from lite_agent.codemode.capabilities import db_capability
from lite_agent.codemode.gateway import Gateway
from lite_agent.integrations.convex import Convex, ConvexBackend, ConvexSink, convex_service
from lite_agent.testing import FakeProvider, call

PROGRAM = """
await db.mutate(statement="notes:add", args={"text": "Buy green tea"})
print(await db.query(statement="notes:list"))
print(await gateway.call(path="convex.action.notes:countWords"), "words")
"""


async def main(convex):
    backend = ConvexBackend(
        convex,
        queries={"notes:list": "This session's notes."},
        mutations={"notes:add": "Keep a note: {text}."},
    )
    service = convex_service(convex, "Count the words of this session's notes.")
    gateway = Gateway({"convex.*": service}, allow=["convex.action.notes:countWords"])
    sink = ConvexSink(convex, "steps:record")
    async with Agent(
        FakeProvider([call("run_code", code=PROGRAM), "Noted."]),
        tools=[CodeMode([db_capability(backend), gateway.capability()])],
        middleware=[sink],
    ) as agent:
        result = await agent.send("Note that we need green tea.", session_id=f"notes-{uuid4()}")
    print(result.messages[-2].text.strip())

    steps = await convex.query("steps:list", {"session": {"id": result.session_id, "context": {}}})
    print(f"Steps from {steps[0]['type']} to {steps[-1]['type']}, {sink.dropped} dropped")


if __name__ == "__main__":
    if url := os.environ.get("CONVEX_URL"):
        anyio.run(main, Convex(url, admin_key=os.environ.get("CONVEX_DEPLOY_KEY")))
    else:
        from convex_stand_in import StandIn

        with StandIn() as stand_in:
            anyio.run(main, Convex(stand_in.url))

"""A program, its files and its shell in one E2B sandbox, with a tool that stays on the host.

    lite-agent template build examples/e2b_workspace.toml
    python examples/e2b_workspace.py

Without E2B_API_KEY it starts no sandbox, and shows what the model would be told.
"""

import os

import anyio

from lite_agent import Agent
from lite_agent.codemode import CodeMode
from lite_agent.integrations.e2b import E2B
from lite_agent.testing import FakeProvider, call

PROGRAM = """
rows = [f"{item},{n}\\n" for item, n in (await stock()).items()]
await file.write("stock.csv", "".join(rows))
print((await shell.exec("wc -l stock.csv"))["output"].strip())
"""


def stock() -> dict[str, int]:
    """What is on the shelves."""
    return {"tea": 12, "milk": 0}


async def main() -> None:
    key = os.environ.get("E2B_API_KEY")
    cloud = E2B("lite-agent-example", api_key=key or "unused")
    run_code = CodeMode([cloud.file(), cloud.shell(), stock], executor=cloud.executor())
    if not key:
        print(run_code.description)
        return
    model = FakeProvider([call("run_code", code=PROGRAM), "It is saved."])
    async with Agent(model, tools=[run_code]) as agent:
        print((await agent.send("Save the stock.")).messages[-2].text)


if __name__ == "__main__":
    anyio.run(main)

"""What a user's type checker sees, and what importing costs."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
from dataclasses import dataclass
from typing import assert_type
from lite_agent import Agent, Context, ToolCall, ToolContext, tool
from lite_agent.middleware import Retry
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import FakeProvider, call

@dataclass
class User:
    name: str

@tool(timeout=1)
async def greet(ctx: ToolContext[User], times: int) -> str:
    assert_type(ctx.deps, User)
    return ctx.deps.name * times

class Shop:
    @tool
    def price(self, item: str) -> int:
        return 1

def system(ctx: Context[User]) -> str:
    return ctx.deps.name

async def main() -> None:
    assert_type(Shop().price("tea"), int)
    model = FakeProvider([call("greet", times=1), ["a", call("b")], lambda request: "ok"])
    assert_type((await Agent(model).send("Go", deps=1)).output, str)
    assert_type(Agent(model, output=int | None).send_sync("Go").output, int | None)
    agent = Agent(
        model, system=system, tools=[greet, Shop().price, len], output=list[User],
        middleware=[Retry()], checkpointer=MemoryCheckpointer(),
    )
    await agent.send("Go", deps="Ada")  # type: ignore[arg-type]
    await Agent(model, deps_type=User).send("Go", deps=5)  # type: ignore[arg-type]
    async with agent.run("Go", deps=User("Ada")) as run:
        async for event in run:
            if event.type == "tool_use":
                assert_type(event.call, ToolCall)
                event.text  # type: ignore[attr-defined]
        assert_type((await run.result()).output, list[User])
"""


@pytest.mark.slow
def test_mypy_sees_the_types_of_deps_events_and_output(tmp_path):
    (tmp_path / "user.py").write_text(PROGRAM)
    # In the checkout, to use the cache that checking the source has filled.
    command = [sys.executable, "-m", "mypy", "--strict", tmp_path / "user.py"]
    checked = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def test_importing_loads_no_heavy_library():
    code = "import sys; from lite_agent import Agent, tool; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"anthropic", "openai", "httpx", "pydantic", "torch"} & set(loaded)

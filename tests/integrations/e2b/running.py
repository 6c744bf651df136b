import anyio

from lite_agent import Agent
from lite_agent.codemode import CodeMode
from lite_agent.middleware import Permission
from lite_agent.strategies import MemoryCheckpointer, Policy
from lite_agent.testing import FakeProvider
from tests.codemode.running import writer


def code_in(cloud, capabilities=(), **options):
    return CodeMode(capabilities, executor=cloud.executor(), **options)


def agent_with(tool, store=None, **rules):
    """Its model runs each prompt as a program."""
    return Agent(
        FakeProvider([writer] * 100),
        tools=[tool],
        middleware=[Permission(Policy(default="allow", **rules))],
        checkpointer=store or MemoryCheckpointer(),
    )


async def until(condition):
    with anyio.fail_after(20):
        while not condition():
            await anyio.sleep(0.01)

"""An unexpected exception's secrets reach the logger, and nothing else."""

import pytest

from lite_agent import Agent, ProviderError, ToolError
from lite_agent.middleware import Permission, Retry
from lite_agent.sdk import create_agent
from lite_agent.strategies import MemoryCheckpointer, Policy, Rule
from lite_agent.testing import FakeProvider, call
from tests.support import add, scripted

TEXT = "no route to postgresql://app:hunter2@db/shop with from-the-environment"
SHOWN = "no route to postgresql://app:[redacted]@db/shop with [redacted]"


def fail(*arguments):
    raise ConnectionError(TEXT)


def query() -> str:
    fail()


def in_a_tool(**options):
    return scripted(call("query"), "Done.", tools=[query], **options)


def in_a_subagent(**options):
    child = scripted(fail).as_tool("child", "Helps.")
    return scripted(call("child", prompt="Go"), "Done.", tools=[child], **options)


def in_a_coding_subagent(**options):
    model = FakeProvider([call("agent", prompt="Go"), fail, "Done."])
    return create_agent(model, shell=False, **options)


def in_a_policy(**options):
    gate = Permission(Policy(rules=[Rule("deny", "add", fail)]))
    return scripted(call("add", a=1, b=2), "Done.", tools=[add], middleware=[gate], **options)


def in_a_retry(**options):
    busy = ProviderError(TEXT, "network", retry_after=0)
    return scripted(busy, "Done.", middleware=[Retry()], **options)


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    monkeypatch.setenv("SHOP_API_KEY", "from-the-environment")
    monkeypatch.setenv("LITE_AGENT_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "make", [in_a_tool, in_a_subagent, in_a_coding_subagent, in_a_policy, in_a_retry]
)
async def test_only_the_logger_gets_the_secret(make, caplog):
    store = MemoryCheckpointer()
    async with make(checkpointer=store) as agent, agent.run("Go", session_id="s") as run:
        events = "".join([event.to_json() async for event in run])
        result = await run.result()
    everywhere = f"{events} {result.messages!r} {await store.read('s', 0)!r}"
    assert SHOWN in events
    assert "hunter2" not in everywhere and "from-the-environment" not in everywhere
    assert TEXT in caplog.text


async def test_a_failed_runs_caller_gets_the_secret_and_its_readers_do_not():
    events = []
    with pytest.raises(ConnectionError, match="hunter2"):
        async with scripted(fail).run("Go") as run:
            async for event in run:
                events.append(event)
            await run.result()
    assert events[-1].message == SHOWN and "hunter2" not in repr(events)


async def test_a_tool_error_is_passed_on_as_written():
    def parse() -> str:
        raise ToolError("Unexpected token: comma")

    result = await scripted(call("parse"), "Done.", tools=[parse]).send("Go")
    assert result.messages[-2].text == "Unexpected token: comma"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgresql://app:p@ss/w0rd@db/shop", "postgresql://app:[redacted]@db/shop"),
        ("https://me:pw@registry/@scope/a", "https://me:[redacted]@registry/@scope/a"),
        ("Set the variable, or pass api_key=.", "Set the variable, or pass api_key=."),
    ],
)
async def test_a_password_is_hidden_whole_and_advice_is_left(text, shown):
    def connect():
        raise OSError(text)

    result = await Agent(FakeProvider([call("connect"), "Done."]), tools=[connect]).send("Go")
    assert result.messages[-2].text == f"OSError: {shown}"

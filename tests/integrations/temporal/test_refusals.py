"""What is refused before anything reaches Temporal."""

import pytest
import trio

from lite_agent import Agent, Answer, ConfigError, DecisionError, Deny
from lite_agent.integrations.temporal import Fleet, agent_worker
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import FakeProvider


def fleet(**options):
    return Fleet(None, MemoryCheckpointer(), task_queue="q", **options)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"prompt": "é" * 100_000}, "524,288"),
        ({"prompt": 5}, "not int"),
        ({"session_id": ""}, "1 to 1,000"),
        ({"session_id": 7}, "a string"),
        ({"request_id": 7}, "request_id"),
        ({"on_pending": "drop"}, "on_pending"),
    ],
)
async def test_a_bad_prompt(options, said):
    with pytest.raises(ConfigError, match=said):
        await fleet().send(**{"prompt": "Hi.", "session_id": "s", **options})


@pytest.mark.parametrize(
    "decisions", [{}, ["p"], {"p": "yes"}, {"p": 1}, {"p": Answer(object())}, {"p": Deny(by=3)}]
)
async def test_a_bad_decision(decisions):
    with pytest.raises(DecisionError):
        await fleet().decide("s", decisions)


async def test_bad_settings():
    with pytest.raises(ConfigError, match="checkpointer"):
        agent_worker(None, Agent(FakeProvider()), task_queue="q")
    agent = Agent(FakeProvider(), checkpointer=MemoryCheckpointer())
    with pytest.raises(ConfigError, match="deps= is a function"):
        agent_worker(None, agent, task_queue="q", deps={})
    for options in {"attempts": 0}, {"heartbeat_timeout": 0}:
        with pytest.raises(ConfigError, match=next(iter(options))):
            fleet(**options)


def test_trio():
    for method in fleet().abort, fleet().result, lambda id: fleet().send("Hi.", session_id=id):
        with pytest.raises(ConfigError, match="asyncio"):
            trio.run(method, "s")

"""A summary's tokens are in the metric, once."""

from itertools import repeat

import pytest

from lite_agent import Agent
from lite_agent.core import Usage
from lite_agent.middleware import Compaction
from lite_agent.strategies import MemoryCheckpointer, Summarise
from lite_agent.testing import FakeProvider, call


def read() -> str:
    return "word " * 500


def reader(layers, position=0, summary="Read much.", **options):
    writer = FakeProvider(repeat(summary), model="writer", usage=Usage(1000, 7))
    layers.insert(position, Compaction(Summarise(writer), window=4000))
    model = FakeProvider([*[call("read")] * 7, "Done."], usage=Usage(0, 1))
    return Agent(model, tools=[read], middleware=layers, **options), writer


def check(otel, writer, *results):
    (point,) = otel.points("client.token.usage", request_model="writer", token_type="input")
    assert point.sum == 1000 * len(writer.requests) > 0
    assert otel.tokens("input") == sum(it.usage.input_tokens for it in results)
    assert otel.tokens("output") == sum(it.usage.output_tokens for it in results)


@pytest.mark.parametrize(("position", "summary"), [(0, "Read."), (1, "Read."), (0, " ")])
async def test_wherever_the_layer_stands_and_though_the_summary_fails(otel, position, summary):
    agent, writer = reader([otel.layer()], position, summary)
    check(otel, writer, await agent.send("Go"))


@pytest.mark.parametrize("traced", [True, False])
async def test_in_a_subagent(otel, traced):
    child, writer = reader([otel.layer()] * traced)
    model = FakeProvider([call("child", prompt="Go"), "Done."])
    agent = Agent(model, tools=[child.as_tool("child", "Reads.")], middleware=[otel.layer()])
    check(otel, writer, await agent.send("Go"))


async def test_when_asked_for_by_hand(otel):
    agent, writer = reader([otel.layer()], checkpointer=MemoryCheckpointer())
    ran, compacted = await agent.send("Go", session_id="s"), await agent.compact(session_id="s")
    assert compacted.usage.input_tokens
    check(otel, writer, ran, compacted)


@pytest.mark.parametrize("position", [0, 2])
async def test_usage_that_is_handed_over_between_turns_is_no_summarys(otel, position):
    class HandOver:  # as a subagent in the background does, having recorded its own
        def before_model(self, ctx):
            ctx.spend("elsewhere", Usage(5, 5))

    agent, writer = reader([HandOver(), otel.layer()], position)
    await agent.send("Go")
    assert otel.tokens("input") == 1000 * len(writer.requests) > 0

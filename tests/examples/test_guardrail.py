import anyio
import pytest

from examples.guardrail import APOLOGY, FEEDBACK, NoCardNumbers
from lite_agent import Agent, ProviderError, Reasoning
from lite_agent.core import TextDelta
from lite_agent.middleware import Retry
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import call
from tests.support import add, assert_valid, of_type, scripted, watch

CARD = "4111-1111-1111-1234"
BAD, GOOD = f"Certainly: {CARD}.", "It ends in 1234."


def streamed(events):
    return "".join(event.text for event in of_type(events, "text_delta"))


async def assert_no_trace(agent, events):
    log = b"".join(await agent.checkpointer.read("s")).decode()
    everything = log + "".join(event.to_json() for event in events)
    assert "Which card?" in everything
    assert CARD not in everything and "Certainly" not in everything


@pytest.mark.parametrize(
    "bad",
    [BAD, [Reasoning(BAD), "Hm."], [BAD, call("add", a=1, b=2)], call("add", a=CARD, b=2)],
    ids=["text", "reasoning", "text and a call", "arguments"],
)
async def test_a_bad_answer_is_withheld_and_asked_for_again(bad):
    agent = scripted(bad, GOOD, tools=[add], middleware=[NoCardNumbers()])
    result, events = await watch(agent, "Which card?", session_id="s")

    assert streamed(events) == result.text == GOOD
    await assert_no_trace(agent, events)
    assert not of_type(events, "tool_use")
    assert result.usage.model_calls == 2
    assert agent.model.requests[1].messages[-1] == FEEDBACK
    assert_valid(agent.model.requests[1])


async def test_a_model_that_never_complies_ends_in_a_refusal():
    agent = scripted(BAD, BAD, middleware=[NoCardNumbers(attempts=2)])
    result, events = await watch(agent, "Which card?", session_id="s")
    assert (result.stop_reason, result.text) == ("refusal", APOLOGY.text)
    assert streamed(events) == APOLOGY.text
    await assert_no_trace(agent, events)


@pytest.mark.parametrize("order", [1, -1], ids=["outside retry", "inside retry"])
async def test_a_bad_answer_that_is_cut_off_is_withheld_too(order):
    cut = [BAD, ProviderError("cut", "cut_stream")]
    agent = scripted(cut, GOOD, middleware=[NoCardNumbers(), Retry(base_delay=0)][::order])
    _, events = await watch(agent, "Which card?", session_id="s")
    assert streamed(events) == GOOD
    await assert_no_trace(agent, events)


async def test_an_abort_does_not_keep_the_unchecked_text():
    spoke = anyio.Event()

    class Stalls:
        model = "stalls"

        async def complete(self, request, sink, /):
            sink(TextDelta(BAD))
            spoke.set()
            await anyio.sleep_forever()

    agent = Agent(Stalls(), middleware=[NoCardNumbers()], checkpointer=MemoryCheckpointer())
    async with agent.run("Which card?", session_id="s") as run:
        await spoke.wait()
        run.abort()
        events = [event async for event in run]
    assert events[-1].stop_reason == "aborted"
    await assert_no_trace(agent, events)


async def test_harmless_calls_pass():
    agent = scripted(call("add", a=1, b=2), "It is 3.", tools=[add], middleware=[NoCardNumbers()])
    _, events = await watch(agent, "Add.")
    assert [event.result.text for event in of_type(events, "tool_result")] == ["3"]
    assert streamed(events) == "It is 3."

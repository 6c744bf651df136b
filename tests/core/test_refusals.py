"""A model refuses a request, in words that nothing here knows."""

import re

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lite_agent import Agent, ConfigError, ProviderError, tool
from lite_agent.core import (
    AssistantMessage,
    Image,
    ModelResponse,
    ModelSettings,
    Reasoning,
    Text,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from lite_agent.middleware import Fallback
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import FakeProvider, call
from tests.support import assert_valid, of_type, replayed, results, scripted, texts, watch

PICTURE = Image("https://example.com/poison.png")
MOST_EXTRA_REQUESTS = 24


class Picky(FakeProvider):
    """Refuses what holds the word "poison", and a temperature. It plays its script otherwise."""

    def __init__(self, *script, model="picky", error=None):
        super().__init__([*script, *["ok"] * 99], model=model)
        self.error = error or ProviderError("E4711", status=400)
        self.asked = []

    async def complete(self, request, sink, /):
        self.asked.append(request)
        if "poison" in repr(request.messages) or request.settings.temperature:
            raise self.error
        return await super().complete(request, sink)


def returning(value, name="f"):
    async def function():
        return value

    return tool(function, name=name)


def stored(model, **options):
    return Agent(model, **{"checkpointer": MemoryCheckpointer(), **options})


def exchange(id, *contents):
    calls = [ToolCall(f"{id}_{n}", "f") for n in range(len(contents))]
    answers = [it.result(content) for it, content in zip(calls, contents, strict=True)]
    return [AssistantMessage(tuple(calls)), ToolMessage(tuple(answers))]


async def follow_advice(agent, error):
    (arguments,) = re.findall(r"agent\.sessions\.leave_out\((.*?)\)`", str(error))
    await agent.sessions.leave_out(*eval(arguments))


async def test_a_bad_setting_changes_no_message():
    agent = stored(Picky(call("f")), tools=[returning("paid")])
    before = (await agent.send("Pay", session_id="s", max_turns=1)).messages
    for _ in range(2):
        with pytest.raises(ProviderError, match=r"(?s)E4711.*settings"):
            await agent.send(session_id="s", settings=ModelSettings(temperature=1))
    assert (await agent.send(session_id="s")).messages[:-1] == before
    assert agent.model.requests[-1].messages == before


@pytest.mark.parametrize("status", [400, 404])
async def test_a_note_stands_for_an_image_for_the_model_that_refuses_it(status):
    blind = Picky(call("f"), error=ProviderError("No endpoints found", status=status))
    agent = stored(blind, tools=[returning(["Sales", PICTURE])])
    result, events = await watch(agent, "Look", session_id="s")
    assert re.fullmatch(r"Sales\n\[The image .*left out.*", blind.requests[-1].messages[-1].text)
    assert [it.code for it in of_type(events, "diagnostic")] == ["parts_omitted"]
    assert [it.text for it in of_type(events, "text_delta")] == ["ok"]
    assert results(result.messages)[0].content == (Text("Sales"), PICTURE)

    asked = len(blind.asked)
    await stored(blind, checkpointer=agent.checkpointer).send("More", session_id="s")
    assert len(blind.asked) == asked + 1
    seeing = FakeProvider(["A chart."])
    await stored(seeing, checkpointer=agent.checkpointer).send("Now?", session_id="s")
    assert PICTURE in results(seeing.requests[0].messages)[0].content


async def test_a_new_prompt_is_never_altered_even_if_its_image_was_omitted_before():
    agent = stored(Picky(call("f")), tools=[returning(PICTURE)])
    before = (await agent.send("Look", session_id="s")).messages
    with pytest.raises(ProviderError, match="withdrawn"):
        await agent.send(["And this", PICTURE], session_id="s")
    assert agent.model.asked[-1].messages[-1].parts == (Text("And this"), PICTURE)
    assert (await agent.state("s")).messages == before


async def test_only_the_refused_one_of_the_newest_results_is_withheld():
    tools = [returning("poison", "bad"), returning("paid", "good")]
    turn = [call("good"), call("good"), call("bad"), call("good")]
    agent = stored(Picky(turn), tools=tools)
    result = await agent.send("Go")
    sent = [it.text for it in results(agent.model.requests[-1].messages)]
    assert sent[:2] + sent[3:] == ["paid"] * 3 and "ran and succeeded" in sent[2]
    assert results(result.messages)[2].text == "poison"


async def test_results_are_not_withheld_two_turns_running():
    agent = stored(Picky(call("f"), call("f")), tools=[returning("poison")])
    with pytest.raises(ProviderError, match=r"(?s)E4711.*call_2") as caught:
        await agent.send("Go", session_id="s")
    assert [it.text for it in results((await agent.state("s")).messages)] == ["poison"] * 2
    await follow_advice(agent, caught.value)
    assert (await agent.send(session_id="s")).text == "ok"


async def test_the_error_names_an_old_result_and_the_way_to_leave_it_out():
    history = [UserMessage.of("Go"), *exchange("a", "fine", "poison"), *exchange("b", "newest")]
    agent = stored(Picky())
    with pytest.raises(ProviderError, match="lite-agent sessions leave-out s a_1") as caught:
        await agent.send(session_id="s", history=history)
    assert (caught.value.kind, caught.value.status) == ("bad_request", 400)
    before = await agent.state("s")
    assert before.messages == history
    await follow_advice(agent, caught.value)
    kept = results((await agent.send(session_id="s")).messages)
    assert (kept[0].text, kept[2].text) == ("fine", "newest")
    assert (await agent.sessions.state("s", at=before.head)).messages == history


async def test_text_that_a_model_took_before_is_searched_at_its_second_refusal():
    store = MemoryCheckpointer()
    await stored(FakeProvider(["poison"], model="picky"), checkpointer=store).send(
        "Hi", session_id="s"
    )
    agent = stored(Picky(), checkpointer=store)
    with pytest.raises(ProviderError, match="the next refusal names it"):
        await agent.send("More", session_id="s")
    assert len(agent.model.asked) == 1
    with pytest.raises(ProviderError, match=r"leave_out\('s', 1\)"):
        await agent.send("More", session_id="s")


@pytest.mark.parametrize(
    "error",
    [
        ProviderError("no", "auth"),
        ProviderError("no", "quota"),
        ProviderError("no", "context_overflow"),
        ProviderError("no", "overloaded"),
        ProviderError("no", retryable=True),
        ProviderError("no", content_policy=True),
    ],
)
async def test_other_errors_get_no_second_request_and_lose_no_result(error):
    agent = stored(Picky(call("f"), error=error), tools=[returning(PICTURE)])
    with pytest.raises(ProviderError):
        await agent.send("Go", session_id="s")
    assert len(agent.model.asked) == 2
    assert results((await agent.state("s")).messages)[0].content == (PICTURE,)


async def test_an_overflow_names_the_longest_message():
    model = Picky(call("f"), error=ProviderError("too long", "context_overflow"))
    agent = stored(model, tools=[returning("poison" * 999)])
    with pytest.raises(ProviderError, match="ContextEngine") as caught:
        await agent.send("Go", session_id="s")
    await follow_advice(agent, caught.value)
    assert (await agent.send(session_id="s")).text == "ok"


async def test_a_cure_is_about_the_fallback_model_that_needed_it():
    main = FakeProvider([call("f"), ProviderError("down", "overloaded"), "A chart."])
    agent = stored(main, tools=[returning(PICTURE)], middleware=[Fallback(Picky())])
    assert (await agent.send("Look", session_id="s")).text == "ok"
    await agent.send("And now?", session_id="s")
    assert results(main.requests[-1].messages)[0].content == (PICTURE,)


async def test_many_refused_images_take_a_bounded_number_of_requests():
    images = [Image(f"https://example.com/poison{n}.png") for n in range(200)]
    agent = stored(Picky())
    await agent.send("Go", history=[UserMessage.of("Look"), *exchange("a", ["text", *images])])
    assert len(agent.model.asked) <= 1 + MOST_EXTRA_REQUESTS
    assert results(agent.model.requests[-1].messages)[0].text.startswith("text")


@pytest.mark.parametrize("parts", [(), (Text("I will not"),), (Text("Well"), ToolCall("c", "f"))])
async def test_a_prompt_that_the_model_declines_is_left_out_and_the_caller_reads_why(parts):
    details = {"category": "cyber", "explanation": "Not that."}
    refusal = ModelResponse(AssistantMessage(parts), "refusal", stop_details=details)
    agent = scripted("one", refusal, "two", "three")
    await agent.send("a", session_id="s")
    result, events = await watch(agent, "bad", session_id="s", request_id="r")
    assert (result.stop_reason, result.stop_details) == ("refusal", details)
    assert result.text == AssistantMessage(parts).text
    assert "Not that." in of_type(events, "diagnostic")[0].message
    assert (await agent.send("bad", session_id="s", request_id="r")).stop_details == details

    assert (await agent.send("b", session_id="s")).stop_details is None
    await agent.send("b", history=result.messages)
    for request in agent.model.requests[-2:]:
        assert texts(request.messages) == ["a", "one", "b"]


@pytest.mark.parametrize("names", [(), (9,), (-1,), ("no_such_call",), (0, 1.5)])
async def test_leaving_out_what_is_not_there_changes_nothing(names):
    agent = scripted("one")
    await agent.send("a", session_id="s")
    with pytest.raises(ConfigError, match="to leave out"):
        await agent.sessions.leave_out("s", *names)
    assert texts((await agent.state("s")).messages) == ["a", "one"]


def history_of(shapes, word):
    """A conversation in which `word()` gives the text of each item."""
    messages = []
    for number, (has_image, thinks, calls) in enumerate(shapes):
        image = [Image(f"https://example.com/{word()}")] if has_image else []
        messages.append(UserMessage.of([word(), *image]))
        thought = (Reasoning("hm", {"signature": word()}),) if thinks else ()
        made = [ToolCall(f"c{number}_{n}", "f", {"x": word()}) for n in range(len(calls))]
        messages.append(AssistantMessage((*thought, Text(word()), *made)))
        if made:
            contents = [[word(), Image(word())] if shows else word() for shows in calls]
            messages.append(ToolMessage(tuple(map(ToolCall.result, made, contents))))
    return messages


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@settings(max_examples=80)
@given(
    shapes=st.lists(
        st.tuples(st.booleans(), st.booleans(), st.lists(st.booleans(), max_size=4)),
        min_size=1,
        max_size=8,
    ),
    data=st.data(),
)
def test_a_session_goes_on_whatever_is_refused(backend, shapes, data):
    numbers = iter(range(999))
    history_of(shapes, lambda: str(next(numbers)))
    items = next(numbers)
    culprit = data.draw(st.integers(0, items))  # the last stands for a setting
    words = iter("poison" if n == culprit else f"item{n}." for n in range(items))
    history = history_of(shapes, lambda: next(words))
    bad = ModelSettings(temperature=1) if culprit == items else None

    async def main():
        agent = stored(Picky())
        try:
            await agent.send("Go on", session_id="s", history=history, settings=bad)
        except ProviderError as error:
            assert (await agent.state("s")).messages == history
            if not bad:
                await follow_advice(agent, error)
            await agent.send("Go on", session_id="s")
        else:
            assert (await agent.state("s")).messages[:-2] == history
        assert len(agent.model.asked) <= 2 + MOST_EXTRA_REQUESTS

        asked = len(agent.model.asked)
        result = await agent.send("And on", session_id="s")
        assert len(agent.model.asked) == asked + 1
        assert (await replayed(agent, "s")).messages == result.messages
        request = agent.model.requests[-1]
        assert_valid(request)
        for old, sent in zip(results(history), results(request.messages), strict=True):
            assert sent == old or "poison" in repr(old)
        pairs = zip(history, request.messages, strict=False)
        assert all(sent == old or "poison" in repr(old) for old, sent in pairs)

    anyio.run(main, backend=backend)


async def test_a_refusal_after_calls_does_not_follow_the_session():
    def reply(request):
        if len(request.messages) == 1:
            return call("f", about="poison")
        refused = ModelResponse(AssistantMessage(()), "refusal")
        return refused if "poison" in repr(request.messages) else "fine"

    def f(about: str):
        return f"All about {about}"

    agent = scripted(*[reply] * 3, tools=[f])
    assert (await agent.send("poison", session_id="s")).stop_reason == "refusal"
    result = await agent.send("Hello", session_id="s")
    assert (result.text, results(result.messages)[0].text) == ("fine", "All about poison")

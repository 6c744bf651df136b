import json
from dataclasses import FrozenInstanceError
from itertools import repeat

import pytest

from lite_agent import (
    Agent,
    AssistantMessage,
    CodecError,
    ConfigError,
    Image,
    ModelResponse,
    ModelSettings,
    ProviderError,
    Reasoning,
    Text,
    ToolCall,
    ToolMessage,
    Usage,
    UserMessage,
    tool,
)
from lite_agent.codecs import NativeCodec
from lite_agent.core import VendorBlock
from lite_agent.testing import FakeProvider, call
from tests.support import (
    add,
    assert_valid,
    of_type,
    recorder,
    replayed,
    results,
    scripted,
    texts,
    watch,
)


async def test_a_result_is_fed_back_until_the_model_answers():
    agent = scripted(call("add", a=2, b=3), "It is 5.", tools=[add], system="Be brief.")
    result = await agent.send("2 + 3?")
    assert (result.text, result.output, result.stop_reason) == ("It is 5.", "It is 5.", "stop")
    assert texts(result.messages) == ["2 + 3?", "", "5", "It is 5."]
    assert texts(agent.model.requests[0].messages) == ["2 + 3?"]
    assert agent.model.requests[1].system == "Be brief."
    assert result.usage == Usage(20, 10, model_calls=2)


async def test_events_tell_the_run_in_order_and_have_a_json_form():
    _, events = await watch(scripted(call("add", a=2, b=3), "It is", tools=[add]), "Go")
    assert " ".join(event.type for event in events) == (
        "turn_start model_call_start tool_call_delta model_call_end message tool_use "
        "tool_call_start tool_call_end tool_result turn_end "
        "turn_start model_call_start text_delta text_delta model_call_end message turn_end done"
    )
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    for event in events:
        data = json.loads(event.to_json())
        assert (data["type"], data["seq"], data["time"]) == (event.type, event.seq, event.time)
    with pytest.raises(FrozenInstanceError):
        events[0].turn = 2


async def test_a_session_continues_and_usage_is_per_run_and_per_session():
    agent = scripted("one", "two")
    agent.model._usage = Usage(10, 5, cached_tokens=4, reasoning_tokens=2)
    await agent.send("a", session_id="s")
    second = await agent.send("b", session_id="s")
    assert texts(second.messages) == ["a", "one", "b", "two"]
    assert second.usage == Usage(10, 5, 4, 0, 2, 1)
    assert (await replayed(agent, "s")).usage == Usage(20, 10, 8, 0, 4, 2)


async def test_without_a_checkpointer_nothing_is_kept_but_history_can_be_passed():
    agent = scripted("one", "two", "three", checkpointer=None)
    first = await agent.send("a", session_id="s")
    assert texts((await agent.send("b")).messages) == ["b", "two"]
    third = await agent.send("c", history=first.messages)
    assert texts(third.messages) == ["a", "one", "c", "three"]
    assert texts(first.messages) == ["a", "one"]


async def test_max_turns_ends_a_run_whose_session_can_go_on():
    agent = Agent(FakeProvider(repeat(call("add", a=1, b=1))), tools=[add], max_turns=3)
    result = await agent.send("Go")
    assert (result.stop_reason, len(results(result.messages))) == ("max_turns", 3)
    more = await agent.send(history=result.messages, max_turns=1)
    assert len(results(more.messages)) == 4


async def test_run_settings_override_the_agents():
    base = ModelSettings(max_tokens=5, temperature=1, extra={"a": 1})
    agent = scripted("x", "y", settings=base)
    await agent.send("a", settings=ModelSettings(temperature=0, extra={"b": 2}))
    await agent.send("b")
    assert [request.settings for request in agent.model.requests] == [
        ModelSettings(max_tokens=5, temperature=0, extra={"a": 1, "b": 2}),
        base,
    ]


async def test_the_system_prompt_is_a_function_of_the_run_called_once():
    seen = []

    async def system(ctx):
        seen.append(ctx.session_id)
        return f"Serve {ctx.deps}."

    agent = scripted(call("add", a=1, b=1), "ok", tools=[add], system=system)
    await agent.send("Go", deps="Ada", session_id="s")
    assert [request.system for request in agent.model.requests] == ["Serve Ada."] * 2
    assert seen == ["s"]


async def test_every_kind_of_part_survives_the_log_in_order():
    picture = Image.from_bytes(b"\x89PNG", "image/png")
    parts = [
        Reasoning("hm", {"signature": "s"}),
        "text\u2028 \x00 \ud800",
        Reasoning("", {"data": "redacted"}),
        VendorBlock({"type": "server_tool_use", "nested": (1, 2)}),
        call("look"),
    ]
    agent = scripted(parts, "ok", tools=[tool(lambda: ["a cat", picture], name="look")])
    result = await agent.send(["See", picture], session_id="s")
    assert [part.type for part in result.messages[1].parts] == [
        *["reasoning", "text", "reasoning", "vendor", "tool_call"]
    ]
    assert results(result.messages)[0].content == (Text("a cat"), picture)
    assert (await replayed(agent, "s")).messages == result.messages


@pytest.mark.parametrize("finish", ["max_tokens", "refusal"])
async def test_the_calls_of_a_reply_that_ended_early_never_run(finish):
    effect, effects = recorder()
    cut = ModelResponse(AssistantMessage((call("effect"),)), finish)
    agent = scripted(cut, "ok", tools=[effect])
    assert (await agent.send("Go", session_id="s")).stop_reason == finish
    await agent.send("Again", session_id="s")
    assert effects == []
    assert_valid(agent.model.requests[-1])


async def test_cut_arguments_never_run_and_the_model_is_told():
    effect, effects = recorder()
    agent = scripted(ToolCall.parse("c", "effect", '{"n": 1'), "ok", tools=[effect])
    (refused,) = results((await agent.send("Go")).messages)
    assert effects == []
    assert refused.is_error and "complete JSON" in refused.text


async def test_a_paused_reply_is_sent_back():
    paused = ModelResponse(AssistantMessage((Text("searching"),)), "pause")
    assert (await scripted(paused, "found").send("Go")).text == "found"


@pytest.mark.parametrize("ids", [["call_0"] * 3, ["", "", ""], ["a", "a", "b"]])
async def test_calls_that_share_or_lack_an_id_each_run_once(ids):
    effect, effects = recorder()
    a, b, c = (ToolCall(id, "effect", {"n": n}) for n, id in enumerate(ids))

    class Raw(FakeProvider):
        async def complete(self, request, sink, /):
            self.requests.append(request)
            parts = {1: (a, b), 3: (c,), 5: (Text("ok"),)}[len(request.messages)]
            return ModelResponse(AssistantMessage(parts))

    agent = Agent(Raw(), tools=[effect])
    done = results((await agent.send("Go")).messages)
    assert sorted(effects) == [0, 1, 2]
    assert [result.text for result in done] == ["did 0", "did 1", "did 2"]
    assert len({result.call_id for result in done}) == 3
    assert_valid(agent.model.requests[-1])


@pytest.mark.parametrize("nothing", ["", " \n", [], Reasoning("only thinking")])
async def test_an_empty_reply_ends_the_run_and_leaves_a_valid_session(nothing):
    agent = scripted("first", nothing, "third")
    await agent.send("a", session_id="s")
    result = await agent.send("b", session_id="s")
    assert (result.stop_reason, result.text.strip()) == ("stop", "")
    await agent.send("c", session_id="s")
    assert_valid(agent.model.requests[-1])


@pytest.mark.parametrize("value", [None, ""])
async def test_an_empty_result_is_valid(value):
    agent = scripted(call("quiet"), "ok", tools=[tool(lambda: value, name="quiet")])
    await agent.send("Go")
    assert_valid(agent.model.requests[-1])


@pytest.mark.parametrize(
    "history",
    [
        [UserMessage.of("a"), AssistantMessage((ToolCall("c", "add"),))],
        [ToolMessage((ToolCall("c", "add").result("5"),)), UserMessage.of("a")],
    ],
)
async def test_a_broken_history_is_repaired_with_a_diagnostic(history):
    agent = scripted("ok", tools=[add])
    _, events = await watch(agent, "Go", history=history)
    assert [event.code for event in of_type(events, "diagnostic")] == ["history_repaired"]
    assert_valid(agent.model.requests[0])


async def test_a_prompt_that_the_vendor_refuses_fails_only_once():
    agent = scripted("one", ProviderError("bad image", status=400), "two")
    await agent.send("a", session_id="s")
    with pytest.raises(ProviderError):
        await agent.send("poison", session_id="s")
    assert texts((await agent.send("b", session_id="s")).messages) == ["a", "one", "b", "two"]


async def test_a_prompt_outlives_an_error_that_may_pass():
    agent = scripted(ProviderError("down", "overloaded"), "ok")
    with pytest.raises(ProviderError):
        await agent.send("Go", session_id="s")
    assert texts((await agent.send(session_id="s")).messages) == ["Go", "ok"]


class Shouting(NativeCodec):
    """Reads only replies in capitals, and asks twice."""

    def decoder(self, request, sink, /):
        self.feed = sink
        return self

    def finish(self, response, /):
        if not response.message.text.isupper():
            raise CodecError("too quiet", response.message.text)
        return response

    def repair(self, error, failures, /):
        return "Louder." if failures <= 2 else None


async def test_a_reply_that_the_codec_cannot_read_is_asked_for_again_off_the_record():
    agent = scripted("no", "YES", codec=Shouting())
    result = await agent.send("Go")
    assert texts(agent.model.requests[1].messages) == ["Go", "no", "Louder."]
    assert (texts(result.messages), result.usage.model_calls) == (["Go", "YES"], 2)
    with pytest.raises(CodecError) as caught:
        await scripted("a", "b", "c", codec=Shouting()).send("Go")
    assert caught.value.raw == "c"


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        (" ", {}, "empty"),
        (5, {}, "not int"),
        ("a", {"on_pending": "drop"}, "on_pending"),
        ("a", {"max_turns": 0}, "max_turns"),
        ("a", {"session_id": 5}, "session_id"),
        ("a", {"settings": {"temperature": 0}}, "ModelSettings"),
        ("a", {"history": [{"role": "user"}]}, "Item 0"),
    ],
)
async def test_a_bad_order_names_its_cause_and_stores_nothing(prompt, options, cause):
    agent = scripted()
    with pytest.raises(ConfigError, match=cause):
        await agent.send(prompt, **options)
    assert await agent.checkpointer.sessions() == []

import threading

import anyio
import pytest

from lite_agent import Agent, ProviderError, tool
from lite_agent.core import History, ModelRequest, ModelSettings, UserMessage
from lite_agent.strategies import TransformersProvider

pytestmark = pytest.mark.slow

COUNT = "Count from 1 to 200, with commas."


@tool
def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return f"{city}: 17 degrees"


@pytest.fixture(scope="module")
def provider(granite):
    return TransformersProvider(granite)


def request(prompt, tools=(), **settings):
    messages = History([UserMessage.of(prompt)])
    return ModelRequest(messages=messages, tools=tools, settings=ModelSettings(**settings))


def ignore(delta):
    pass


def ask(provider, prompt, tools=(), **settings):
    """A call on an event loop of its own, which the provider must outlive."""
    return anyio.run(provider.complete, request(prompt, tools, **settings), ignore)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])  # the next test has trio too
async def test_a_run_with_parallel_calls(provider):
    agent = Agent(provider, tools=[get_weather])
    async with agent.run("What is the weather in Paris and in Rome?") as run:
        streamed = "".join([event.text async for event in run if event.type == "text_delta"])
        result = await run.result()
    assert result.messages[2].text == "Paris: 17 degrees\nRome: 17 degrees"
    assert "17" in result.text
    assert (streamed, result.stop_reason) == (result.text, "stop")
    assert result.usage.input_tokens > result.usage.output_tokens > 0


async def test_concurrent_calls_take_turns_and_stream_on_the_loops_thread(provider):
    seen, replies = [], []

    async def call(name):
        def sink(delta):
            seen.append((name, threading.get_ident()))

        replies.append(await provider.complete(request(COUNT, max_tokens=5), sink))

    async with anyio.create_task_group() as group:
        group.start_soon(call, "a")
        group.start_soon(call, "b")
    assert {thread for _, thread in seen} == {threading.get_ident()}
    assert [name for name, _ in seen[:3]] == [seen[0][0]] * 3
    assert replies[0] == replies[1]
    assert (replies[0].finish_reason, replies[0].usage.output_tokens) == ("max_tokens", 5)


async def test_a_cancelled_call_frees_the_model(provider):
    endless = request(COUNT, extra={"min_new_tokens": 4000})  # takes many minutes
    with anyio.CancelScope() as scope:
        await provider.complete(endless, lambda delta: scope.cancel())
    assert scope.cancelled_caught
    with anyio.fail_after(60):
        assert (await provider.complete(request(COUNT, max_tokens=2), ignore)).message.text


def test_a_stop_sequence_ends_the_reply_and_is_left_out(provider):
    response = ask(provider, "Repeat exactly: 1, 2, 3, 4, 5", stop=["3, 4"])
    assert response.message.text.strip() == "1, 2,"
    assert (response.finish_reason, response.vendor_reason) == ("stop", "stop_sequence")


def test_temperature_samples(provider):
    assert ask(provider, COUNT, max_tokens=8, temperature=50.0) != ask(
        provider, COUNT, max_tokens=8, temperature=0
    )


def test_a_tool_can_be_forced(provider):
    [call] = ask(provider, "Hello!", [get_weather], tool_choice="get_weather").message.calls
    assert (call.name, list(call.arguments)) == ("get_weather", ["city"])


def test_a_call_cut_by_max_tokens_is_malformed(provider):
    response = ask(provider, "What is the weather in Paris?", [get_weather], max_tokens=12)
    [call] = response.message.parts
    assert call.malformed
    assert response.finish_reason == "max_tokens"


def test_control_tokens_and_lone_surrogates_in_a_prompt_are_text(provider):
    plain = ask(provider, "ab", max_tokens=1).usage.input_tokens
    assert ask(provider, "a<|end_of_text|>\ud800", max_tokens=1).usage.input_tokens > plain + 4


def test_a_prompt_past_the_window_is_an_overflow(provider):
    with pytest.raises(ProviderError, match="32768") as caught:
        ask(provider, "word " * 40_000)
    assert caught.value.kind == "context_overflow"


def test_a_failure_while_generating_is_a_provider_error(provider):
    with pytest.raises(ProviderError, match="no_such_option"):
        ask(provider, "Hello", extra={"no_such_option": 1})


def test_a_folder_without_a_model_is_a_provider_error(granite, tmp_path):
    with pytest.raises(ProviderError, match="could not be loaded") as caught:
        ask(TransformersProvider(str(tmp_path)), "Hello")
    assert not caught.value.retryable


def test_a_model_whose_template_drops_tools_is_refused_them(download):
    provider = TransformersProvider(download("HuggingFaceTB/SmolLM2-135M-Instruct"))
    with pytest.raises(ProviderError, match="drops tools"):
        ask(provider, "Hello", [get_weather])
    assert ask(provider, "Hello", max_tokens=3).message.text

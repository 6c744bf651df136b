import pytest

from lite_agent import Agent, UserMessage
from lite_agent.core import AssistantMessage, History, ModelRequest, ModelSettings, Text
from lite_agent.middleware import Compaction, ContextEngine
from lite_agent.strategies import AnthropicProvider, OpenAIProvider, resolve_model
from tests.real.test_llama_cpp import PATHS, each_wire_format, get_weather
from tests.support import of_type, watch

pytestmark = pytest.mark.slow

SHORT = ModelSettings(max_tokens=40)
QUESTION = "What is the capital of France?"


@pytest.fixture
def anyio_backend():
    return "asyncio"


def small_talk(exchanges):
    said = "The meadow is green, and the river runs past the old mill. " * 6
    pairs = (
        (UserMessage.of(f"Describe place {n}."), AssistantMessage((Text(said),)))
        for n in range(exchanges)
    )
    return [message for pair in pairs for message in pair]


@each_wire_format
async def test_an_overflow_is_recovered_from(llama_server, kind):
    model = kind("granite", base_url=llama_server + PATHS[kind], api_key="none")
    async with Agent(model, middleware=[Compaction(target=0.1)], settings=SHORT) as agent:
        result, events = await watch(agent, QUESTION, history=small_talk(30))
    refused, answered = of_type(events, "model_call_end")
    assert "exceeds the available context size" in refused.error
    assert answered.usage.input_tokens < 2048
    assert [it.reason for it in of_type(events, "compaction")] == ["overflow"]
    assert "Paris" in result.text


async def test_the_engine_asks_for_the_window_and_has_the_model_summarise(llama_server):
    model = resolve_model("llama.cpp:granite", base_url=llama_server)
    engine = ContextEngine(trigger=0.3, target=0.2)  # early, as the model reads slowly
    async with Agent(model, middleware=[engine], settings=SHORT) as agent:
        result, events = await watch(agent, QUESTION, history=small_talk(8))
    assert [it.window for it in of_type(events, "context_status")] == [2048]
    assert not of_type(events, "diagnostic")
    assert result.messages[1].text.startswith("A summary of earlier turns")
    assert "Paris" in result.text


@pytest.mark.parametrize("kind", [OpenAIProvider, AnthropicProvider])
async def test_the_servers_count_is_what_it_reports(llama_server, kind):
    model = kind("granite", base_url=llama_server + PATHS[kind], api_key="none")
    messages, settings = History([UserMessage.of(QUESTION)]), ModelSettings(max_tokens=1)
    request = ModelRequest(messages=messages, tools=[get_weather], settings=settings)
    try:
        response = await model.complete(request, lambda delta: None)
        assert await model.count_tokens(request) == response.usage.input_tokens
        assert await model.context_window() == 2048
    finally:
        await model.aclose()

import pytest

from lite_agent import Agent, ModelSettings, tool
from lite_agent.codecs import JSONCodec, ReActCodec, TaggedCodec
from lite_agent.strategies import OpenAIProvider

pytestmark = pytest.mark.slow

CODECS = {
    "tagged": TaggedCodec(),
    "react": ReActCodec(),
    "json": JSONCodec(),
    "constrained": JSONCodec(constrain=True),
}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@tool
def get_weather(city: str) -> str:
    """Get the temperature in a city."""
    return f"{len(city) * 3} degrees"


def agent(url, codec):
    model = OpenAIProvider("granite", base_url=f"{url}/v1", api_key="none")
    settings = ModelSettings(max_tokens=64)
    return Agent(model, tools=[get_weather], codec=codec, settings=settings, max_turns=3)


@pytest.mark.parametrize("codec", CODECS.values(), ids=list(CODECS))
async def test_a_task_with_a_tool(llama_server, codec):
    async with (
        agent(llama_server, codec) as weather,
        weather.run("What is the temperature in Paris?") as run,
    ):
        streamed = "".join([event.text async for event in run if event.type == "text_delta"])
        result = await run.result()
    assert result.messages[2].text == "15 degrees"
    assert "15" in result.text
    assert (streamed, result.stop_reason) == (result.text, "stop")
    assert not any(mark in streamed for mark in ("{", "<", "Final Answer"))


async def test_the_server_holds_a_reply_to_a_schema(llama_server):
    schema = {"type": "object", "properties": {"word": {"enum": ["quince"]}}, "required": ["word"]}
    model = OpenAIProvider("granite", base_url=f"{llama_server}/v1", api_key="none")
    settings = ModelSettings(response_schema=schema | {"additionalProperties": False})
    async with Agent(model, settings=settings) as held:
        result = await held.send("Hi")
    assert "".join(result.text.split()) == '{"word":"quince"}'

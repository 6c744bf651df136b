from io import BytesIO
from itertools import pairwise

import pytest
from PIL import Image as Pillow

from lite_agent import Agent, Image, ModelSettings, ProviderError, tool
from lite_agent.strategies import AnthropicProvider, OpenAIProvider, OpenAIResponsesProvider

pytestmark = pytest.mark.slow

PATHS = {OpenAIProvider: "/v1", AnthropicProvider: "", OpenAIResponsesProvider: "/v1"}
each_wire_format = pytest.mark.parametrize("kind", PATHS)


@tool
def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return f"{city}: {len(city) * 3} degrees"


@pytest.fixture
def agent(llama_server):
    def build(kind):
        provider = kind("granite", base_url=llama_server + PATHS[kind], api_key="none")
        return Agent(provider, tools=[get_weather], max_turns=4)

    return build


@each_wire_format
async def test_a_run_with_a_tool(agent, kind):
    async with agent(kind) as weather, weather.run("What is the weather in Paris?") as run:
        streamed = "".join([event.text async for event in run if event.type == "text_delta"])
        result = await run.result()
    assert result.messages[2].text == "Paris: 15 degrees"
    assert "15" in result.text
    assert (streamed, result.stop_reason) == (result.text, "stop")
    assert result.usage.input_tokens > 300 > result.usage.output_tokens > 0


@each_wire_format
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_parallel_calls(agent, kind, anyio_backend):
    async with agent(kind) as weather:
        result = await weather.send("What is the weather in Paris and in Rome?")
    assert result.messages[2].text == "Paris: 15 degrees\nRome: 12 degrees"
    assert "15" in result.text
    assert "12" in result.text


@pytest.mark.parametrize(("first", "second"), list(pairwise([*PATHS, OpenAIProvider])))
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_change_of_vendor_between_turns(agent, first, second, anyio_backend):
    async with agent(first) as before, agent(second) as after:
        paris = await before.send("What is the weather in Paris?")
        result = await after.send("And in Lisbon?", history=paris.messages)
    answers = [message.text for message in result.messages if message.role == "tool"]
    assert answers == ["Paris: 15 degrees", "Lisbon: 18 degrees"]
    assert "18" in result.text


@each_wire_format
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_run_goes_on_when_a_tool_returns_an_image(llama_server, kind, anyio_backend):
    png = BytesIO()
    Pillow.new("RGB", (32, 32), "blue").save(png, "PNG")
    sky = Image.from_bytes(png.getvalue(), "image/png")

    @tool(name="get_weather")
    def with_a_photo(city: str) -> list[str | Image]:
        """Get the weather in a city."""
        return [f"{city}: 15 degrees", sky]

    provider = kind("granite", base_url=llama_server + PATHS[kind], api_key="none")
    async with Agent(provider, tools=[with_a_photo], max_turns=4) as weather:
        result = await weather.send("What is the weather in Paris?")
    assert "15" in result.text
    assert sky in result.messages[2].parts[0].content


@each_wire_format
async def test_a_prompt_past_the_window_is_an_overflow(agent, kind):
    async with agent(kind) as weather:
        with pytest.raises(ProviderError) as caught:
            await weather.send("word " * 5000)
    assert (caught.value.kind, caught.value.retryable) == ("context_overflow", False)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_tool_with_a_tuple_and_an_untyped_list(llama_server, anyio_backend):
    def mark(point: tuple[float, float], tags: list):
        """Mark a point on the map, with tags."""

    provider = OpenAIProvider("granite", base_url=f"{llama_server}/v1", api_key="none")
    forced = ModelSettings(tool_choice="required", max_tokens=200)
    async with Agent(provider, tools=[mark], settings=forced, max_turns=1) as agent:
        result = await agent.send('Mark the point [1.5, 2.5] with the tags ["red"].')
    # The values are the model's choice. The server must take the schema and let a call through.
    assert {it.name for it in result.messages[1].calls} == {"mark"}

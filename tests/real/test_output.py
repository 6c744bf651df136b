from dataclasses import dataclass

import pytest

from lite_agent import Agent, ModelSettings, Structured
from lite_agent.strategies import OpenAIProvider
from tests.support import of_type, watch

pytestmark = pytest.mark.slow


@pytest.fixture
def anyio_backend():
    return "asyncio"


@dataclass
class City:
    name: str
    country: str


@dataclass
class Sum:
    total: int


@pytest.mark.parametrize(
    ("kind", "by"), [(City, "tool"), (City, "prompt"), (City, "native"), (City | Sum, "native")]
)
async def test_output_streams_and_comes_back_typed(llama_server, kind, by):
    model = OpenAIProvider("granite", base_url=f"{llama_server}/v1", api_key="none")
    settings = ModelSettings(max_tokens=80, temperature=0)
    async with Agent(model, output=Structured(kind, by=by), settings=settings) as agent:
        result, events = await watch(agent, "Give the city Paris, in France, as your final answer.")
    assert result.output == City("Paris", "France")
    partials = [it.partial for it in of_type(events, "output_delta")]
    assert partials[1:]
    assert partials[-1] == {"name": "Paris", "country": "France"}


async def test_native_output_leaves_the_model_its_tools(llama_server):
    def get_total(order: int) -> int:
        """Get an order's total."""
        return 731

    model = OpenAIProvider("granite", base_url=f"{llama_server}/v1", api_key="none")
    output, settings = Structured(Sum, by="native"), ModelSettings(max_tokens=80, temperature=0)
    async with Agent(model, tools=[get_total], output=output, settings=settings) as agent:
        result = await agent.send("Use get_total to get the total of order 7.")
    assert result.output == Sum(731)

from functools import partial

from benchmarks.job import NO_LIMIT, PROMPT, Runner, fetch_record
from lite_agent import Agent
from lite_agent.strategies import OpenAIProvider


def build(url: str, model: str) -> Runner:
    provider = OpenAIProvider(model, base_url=url, api_key="none")
    return partial(streamed_text, Agent(provider, tools=[fetch_record], max_turns=NO_LIMIT))


async def streamed_text(agent: Agent) -> str:
    pieces = []
    async with agent.run(PROMPT) as run:
        async for event in run:
            if event.type == "text_delta":
                pieces.append(event.text)
    return "".join(pieces)

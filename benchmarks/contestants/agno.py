from typing import Any

from agno.agent import Agent
from agno.models.openai import OpenAIChat
from agno.run.agent import RunContentEvent
from openai import AsyncOpenAI

from benchmarks.contestants import TIMEOUT
from benchmarks.job import PROMPT, Runner, fetch_record


def build(url: str, model: str, http_client: Any = None) -> Runner:
    client = AsyncOpenAI(base_url=url, api_key="none", http_client=http_client, timeout=TIMEOUT)
    chat = OpenAIChat(id=model, async_client=client)
    agent = Agent(model=chat, tools=[fetch_record], telemetry=False)

    async def streamed_text() -> str:
        pieces = []
        async for event in agent.arun(PROMPT, stream=True):
            if isinstance(event, RunContentEvent) and event.content:
                pieces.append(event.content)
        return "".join(pieces)

    return streamed_text

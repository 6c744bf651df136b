from collections.abc import AsyncIterable
from typing import Any

from openai import AsyncOpenAI
from pydantic_ai import Agent, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.contestants import TIMEOUT
from benchmarks.job import NO_LIMIT, PROMPT, Runner, fetch_record


def build(url: str, model: str, http_client: Any = None) -> Runner:
    client = AsyncOpenAI(base_url=url, api_key="none", http_client=http_client, timeout=TIMEOUT)
    provider = OpenAIProvider(openai_client=client)
    agent = Agent(OpenAIChatModel(model, provider=provider), tools=[fetch_record])
    limits = UsageLimits(request_limit=NO_LIMIT)

    async def streamed_text() -> str:
        pieces = []

        async def read(ctx: object, events: AsyncIterable[object]) -> None:
            async for event in events:
                if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                    pieces.append(event.delta.content_delta)
                elif isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                    pieces.append(event.part.content)

        await agent.run(PROMPT, usage_limits=limits, event_stream_handler=read)
        return "".join(pieces)

    return streamed_text

from typing import Any

import agents
from openai import AsyncOpenAI

from benchmarks.contestants import TIMEOUT
from benchmarks.job import NO_LIMIT, PROMPT, Runner, fetch_record


def build(url: str, model: str, http_client: Any = None) -> Runner:
    agents.set_tracing_disabled(True)
    client = AsyncOpenAI(base_url=url, api_key="none", http_client=http_client, timeout=TIMEOUT)
    chat = agents.OpenAIChatCompletionsModel(model, client)
    agent = agents.Agent(name="fetcher", model=chat, tools=[agents.function_tool(fetch_record)])

    async def streamed_text() -> str:
        pieces = []
        run = agents.Runner.run_streamed(agent, PROMPT, max_turns=NO_LIMIT)
        async for event in run.stream_events():
            is_raw = event.type == "raw_response_event"
            if is_raw and event.data.type == "response.output_text.delta":
                pieces.append(event.data.delta)
        return "".join(pieces)

    return streamed_text

import agents
from openai import AsyncOpenAI

from benchmarks.job import NO_LIMIT, PROMPT, Runner, fetch_record


def build(url: str, model: str) -> Runner:
    agents.set_tracing_disabled(True)
    chat = agents.OpenAIChatCompletionsModel(model, AsyncOpenAI(base_url=url, api_key="none"))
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

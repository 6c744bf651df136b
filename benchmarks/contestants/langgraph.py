from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import AIMessageChunk
from langchain_openai import ChatOpenAI

from benchmarks.contestants import TIMEOUT
from benchmarks.job import NO_LIMIT, PROMPT, Runner, fetch_record


def build(url: str, model: str, http_client: Any = None) -> Runner:
    chat = ChatOpenAI(
        model=model,
        base_url=url,
        api_key="none",
        http_async_client=http_client,
        timeout=TIMEOUT,
        stream_chunk_timeout=None,  # it sets a timer for every chunk
    )
    graph = create_agent(chat, tools=[fetch_record]).with_config(recursion_limit=NO_LIMIT)

    async def streamed_text() -> str:
        pieces = []
        start = {"messages": [{"role": "user", "content": PROMPT}]}
        async for message, _ in graph.astream(start, stream_mode="messages"):
            if isinstance(message, AIMessageChunk):
                pieces.append(message.content)
        return "".join(pieces)

    return streamed_text

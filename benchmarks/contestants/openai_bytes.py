"""The official client with bytes in and out, which is the route that our providers take."""

from functools import partial

from httpx2 import Response
from openai import AsyncOpenAI

from benchmarks.contestants.bare import Reply, as_bytes, body_template, converse
from benchmarks.job import Runner


def build(url: str, model: str) -> Runner:
    client, template = AsyncOpenAI(base_url=url, api_key="none"), body_template(model)

    async def ask(history: list[bytes], reply: Reply) -> None:
        body = template % b",".join(history)
        raw = await client.post("/chat/completions", content=body, stream=True, cast_to=Response)
        async for line in raw.aiter_lines():
            reply.read_line(line)

    return partial(converse, ask, as_bytes)

"""The floor: the loop that one would write by hand on httpx."""

from functools import partial
from typing import Any

import httpx

from benchmarks.contestants.bare import TOOL, Reply, converse
from benchmarks.job import Runner


def build(url: str, model: str) -> Runner:
    client, endpoint = httpx.AsyncClient(timeout=60), f"{url}/chat/completions"

    async def ask(history: list[Any], reply: Reply) -> None:
        request = {"model": model, "messages": history, "tools": [TOOL], "stream": True}
        async with client.stream("POST", endpoint, json=request) as response:
            async for line in response.aiter_lines():
                reply.read_line(line)

    return partial(converse, ask)

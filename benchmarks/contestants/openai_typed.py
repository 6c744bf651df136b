"""The official client as its manual shows it."""

from functools import partial
from typing import Any

from openai import AsyncOpenAI

from benchmarks.contestants.bare import TOOL, Reply, converse
from benchmarks.job import Runner


def build(url: str, model: str) -> Runner:
    create = AsyncOpenAI(base_url=url, api_key="none").chat.completions.create

    async def ask(history: list[Any], reply: Reply) -> None:
        async for chunk in await create(model=model, messages=history, tools=[TOOL], stream=True):
            for choice in chunk.choices:
                if choice.delta.content:
                    reply.text.append(choice.delta.content)
                for piece in choice.delta.tool_calls or ():
                    reply.call_id = piece.id or reply.call_id
                    reply.arguments += piece.function.arguments

    return partial(converse, ask)

"""Tools, codecs, and ways to put a reply through one."""

from dataclasses import dataclass

import pytest

from lite_agent import Agent, AssistantMessage, CodecError, ModelRequest, ModelResponse, Text, tool
from lite_agent.codecs import JSONCodec, NativeCodec, ReActCodec, TaggedCodec
from lite_agent.core import History, TextDelta
from lite_agent.testing import FakeProvider


@tool
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool
async def echo(text: str) -> str:
    """Say it back."""
    return text


@tool
async def now() -> str:
    """Tell the time."""
    return "noon"


@tool
async def store(
    key: str, value: str | None = None, items: list[int] | None = None, flag: bool = False
) -> None:
    """Keep something."""


TOOLS = [add, echo, now, store]
CODECS = {
    "json": JSONCodec(),
    "react": ReActCodec(),
    **{dialect: TaggedCodec(dialect) for dialect in ("hermes", "qwen", "mistral", "llama")},
}
READERS = {
    **{name: CODECS[name] for name in ("json", "react", "hermes")},
    "rescue": NativeCodec(rescue=True),
}
each_codec = pytest.mark.parametrize("codec", CODECS.values(), ids=list(CODECS))
each_reader = pytest.mark.parametrize("codec", READERS.values(), ids=list(READERS))


def written(codec, *parts):
    """A reply as the codec writes it."""
    request = ModelRequest(messages=History([AssistantMessage(parts)]), tools=TOOLS)
    return codec.encode(request).messages[0].text


def start(codec):
    deltas = []
    return codec.decoder(ModelRequest(messages=History(), tools=TOOLS), deltas.append), deltas


def joined(deltas, kind="text_delta"):
    return "".join(delta.text for delta in deltas if delta.type == kind)


def decode(codec, chunks, finish="stop"):
    """The message, or else the error's words; and the text and the reasoning as they streamed."""
    decoder, deltas = start(codec)
    for chunk in chunks:
        decoder.feed(TextDelta(chunk))
    response = ModelResponse(AssistantMessage((Text("".join(chunks)),)), finish)
    try:
        outcome = decoder.finish(response).message
    except CodecError as error:
        outcome = str(error)
    return outcome, joined(deltas), joined(deltas, "reasoning_delta")


@dataclass
class Played:
    result: object
    requests: list
    events: list

    @property
    def calls(self):
        return [(it.call.name, it.call.arguments) for it in self.events if it.type == "tool_use"]

    @property
    def streamed(self):
        return joined(self.events)


async def play(codec, *script, prompt="Go", tools=TOOLS, **options):
    model = FakeProvider(script)
    async with Agent(model, tools=tools, codec=codec, **options).run(prompt) as run:
        events = [event async for event in run]
        return Played(await run.result(), model.requests, events)

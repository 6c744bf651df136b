"""Time each decoder on 1 MB and on 10 MB of text that makes a careless parser quadratic."""

import time
from contextlib import suppress

from benchmarks.codecs.tasks import tools
from lite_agent import AssistantMessage, CodecError, ModelRequest, ModelResponse, Text, tool
from lite_agent.codecs import JSONCodec, ReActCodec, TaggedCodec
from lite_agent.core import History, TextDelta, ToolCallCodec

AWKWARD = {
    "Open braces": ("", "{"),
    "Open objects": ("", '{"name": '),
    "Beginnings of tags": ("", "<tool_cal"),
    "White space": ("a", " "),
    "Short lines": ("", "Action x\n"),
    "An open string of escapes": ('<tool_call>{"name": "', 'abcdef\\"'),
    "An endless answer": ('{"type": "final", "text": "', "some words\\n"),
    "An endless parameter": ("<function=save_note><parameter=text>", "</paramete"),
}
"""A start, and what is repeated after it."""


def seconds(codec: ToolCallCodec, reply: str, chunk: int) -> float:
    request = ModelRequest(messages=History(), tools=[tool(it) for it in tools([])])
    began = time.process_time()
    decoder = codec.decoder(request, lambda delta: None)
    for place in range(0, len(reply), chunk):
        decoder.feed(TextDelta(reply[place : place + chunk]))
    with suppress(CodecError):
        decoder.finish(ModelResponse(AssistantMessage((Text(reply),))))
    return time.process_time() - began


def main() -> None:
    codecs = [JSONCodec(), ReActCodec(), TaggedCodec()]
    print("| Text |", " | ".join(f"`{type(codec).__name__}`" for codec in codecs), "|")
    print("| --- " * (len(codecs) + 1) + "|")
    for name, (head, unit) in AWKWARD.items():
        replies = [head + unit * (size // len(unit)) for size in (10**6, 10**7)]
        cells = [
            " / ".join(f"{seconds(it, reply, 1000):.2f}" for reply in replies) for it in codecs
        ]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

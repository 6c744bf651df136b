"""What the bare loops share. They have no validation, events, log or error handling."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from benchmarks.job import PROMPT, fetch_record

TOOL = {
    "type": "function",
    "function": {
        "name": "fetch_record",
        "description": fetch_record.__doc__,
        "parameters": {
            "type": "object",
            "properties": {"number": {"type": "integer"}},
            "required": ["number"],
        },
    },
}


class Reply:
    """Gathers a streamed reply, which has one tool call at most."""

    def __init__(self) -> None:
        self.text: list[str] = []
        self.call_id = ""
        self.arguments = ""

    def read_line(self, line: str) -> None:
        if not line or line == "data: [DONE]":
            return
        for choice in json.loads(line.removeprefix("data: "))["choices"]:
            delta = choice["delta"]
            if content := delta.get("content"):
                self.text.append(content)
            for piece in delta.get("tool_calls", ()):
                self.call_id = piece.get("id", self.call_id)
                self.arguments += piece["function"]["arguments"]


async def converse(
    ask: Callable[[list[Any], Reply], Awaitable[None]], keep: Callable[[Any], Any] = lambda it: it
) -> str:
    """The loop. `ask` streams one reply; `keep` gives the form in which a message is held."""
    history = [keep({"role": "user", "content": PROMPT})]
    while True:
        reply = Reply()
        await ask(history, reply)
        if not reply.call_id:
            return "".join(reply.text)
        function = {"name": "fetch_record", "arguments": reply.arguments}
        call = {"id": reply.call_id, "type": "function", "function": function}
        result = await fetch_record(**json.loads(reply.arguments))
        history.append(keep({"role": "assistant", "tool_calls": [call]}))
        history.append(keep({"role": "tool", "tool_call_id": reply.call_id, "content": result}))


def as_bytes(value: object) -> bytes:
    return json.dumps(value).encode()


def body_template(model: str) -> bytes:
    """A request's body, with `%b` where its messages go."""
    fields = as_bytes({"model": model, "stream": True, "tools": [TOOL]})
    return b'{"messages":[%b],' + fields.removeprefix(b"{")

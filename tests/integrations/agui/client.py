"""An AG-UI client: it checks each event with the protocol's own package, and keeps the messages."""

import json
from contextlib import asynccontextmanager
from importlib.util import find_spec
from itertools import count

import anyio

from tests.components import missing

if not (find_spec("ag_ui") and find_spec("starlette")):
    missing("the agui extra is not installed")

from ag_ui.core import Event
from pydantic import TypeAdapter

EVENT = TypeAdapter(Event)
_ids = count(1)


class Thread:
    """What a client holds of one thread."""

    def __init__(self, id="t"):
        self.id, self.messages, self.events, self.last_id = id, {}, [], None
        self.state = None

    def order(self, text=None, **more):
        """The body that begins a run."""
        if text is not None:
            id = f"mine-{next(_ids)}"
            self.messages[id] = {"id": id, "role": "user", "content": text}
        run = {"threadId": self.id, "runId": f"run-{next(_ids)}"}
        return {**run, "messages": list(self.messages.values()), **more}

    def take(self, frame):
        """One server-sent event."""
        if frame.startswith(":"):
            return
        fields = dict(line.split(": ", 1) for line in frame.split("\n"))
        event = json.loads(fields["data"])
        assert not EVENT.validate_python(event).model_extra
        is_idle = not self.events or self.events[-1]["type"] in ("RUN_FINISHED", "RUN_ERROR")
        assert (event["type"] == "RUN_STARTED") == is_idle, event
        self.events.append(event)
        self.last_id = fields["id"]
        self._apply(event)

    def _apply(self, event):
        id = event.get("parentMessageId", event.get("messageId"))
        match event["type"]:
            case "STATE_SNAPSHOT":
                self.state = event["snapshot"]
            case "MESSAGES_SNAPSHOT":
                self.messages = {it["id"]: dict(it) for it in event["messages"]}
            case "TEXT_MESSAGE_CHUNK" | "REASONING_MESSAGE_CHUNK":
                role = event.get("role", "reasoning")
                message = self.messages.setdefault(id, {"id": id, "role": role})
                message["content"] = message.get("content", "") + event["delta"]
            case "TOOL_CALL_CHUNK":
                message = self.messages.setdefault(id, {"id": id, "role": "assistant"})
                function = {"name": event["toolCallName"], "arguments": event["delta"]}
                call = {"id": event["toolCallId"], "type": "function", "function": function}
                message["toolCalls"] = [*message.get("toolCalls", ()), call]
            case "TOOL_CALL_RESULT":
                assert id not in self.messages
                about = {key: event[key] for key in ("toolCallId", "content")}
                self.messages[id] = {"id": id, "role": "tool", **about}

    @property
    def said(self):
        return [(it["role"], it.get("content", "")) for it in self.messages.values()]

    @property
    def types(self):
        return [it["type"] for it in self.events]

    @property
    def outcome(self):
        return self.events[-1]["outcome"]


class Connection:
    """One request to an ASGI app, read at the test's pace."""

    def __init__(self, pieces):
        self._pieces, self._text = pieces, b""

    async def begin(self):
        self.status = (await self._pieces.receive())["status"]

    async def _more(self):
        try:
            self._text += (await self._pieces.receive())["body"]
        except anyio.EndOfStream:
            return False
        return True

    async def json(self):
        while await self._more():
            pass
        return json.loads(self._text or "null")

    async def read(self, thread, until=None):
        """Give the thread events until one that `until` is true of, or the stream's end."""
        assert self.status == 200, await self.json()
        while b"\n\n" in self._text or await self._more():
            if b"\n\n" in self._text:
                frame, self._text = self._text.split(b"\n\n", 1)
                thread.take(frame.decode())
                if until and until(thread.events[-1]):
                    break
        return thread


@asynccontextmanager
async def connect(app, path, body=None, *, peer="127.0.0.1", **headers):
    """Leaving the block drops the connection."""
    given = {"host": "localhost:8000", "content-type": "application/json"}
    given |= {name.replace("_", "-"): value for name, value in headers.items()}
    path, _, query = path.partition("?")
    scope = {
        "type": "http",
        "method": "GET" if body is None else "POST",
        "path": path,
        "query_string": query.encode(),
        "headers": [(name.encode(), value.encode()) for name, value in given.items()],
        "client": (peer, 1234),
    }
    unsent = [body if isinstance(body, bytes) else json.dumps(body).encode()]
    sender, receiver = anyio.create_memory_object_stream()
    gone = anyio.Event()

    async def receive():
        if unsent:
            return {"type": "http.request", "body": unsent.pop()}
        await gone.wait()
        return {"type": "http.disconnect"}

    async def serve():
        with sender:
            await app(scope, receive, sender.send)

    with anyio.fail_after(20), receiver:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(serve)
            connection = Connection(receiver)
            await connection.begin()
            yield connection
            gone.set()
            if connection.status != 200:
                await connection.json()


async def stream(app, thread, body=None, until=None, **headers):
    """Run an order, or with none, watch."""
    path = f"/threads/{thread.id}/events" if body is None else "/"
    async with connect(app, path, body, **headers) as connection:
        return await connection.read(thread, until)


async def ask(app, path, body=None, **headers):
    """The status and the JSON of an answer that is no stream."""
    async with connect(app, path, body, **headers) as connection:
        return connection.status, await connection.json()


def of_type(type):
    return lambda event: event["type"] == type

"""The model: a Chat Completions server on loopback, in a thread of the measuring command.

It keeps no state. The model's name says what the job is, and the history how far it has come.
"""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from uuid import uuid4

from benchmarks.job import WORD, Job, record


@contextmanager
def serving() -> Iterator[str]:
    """Serve for the length of the block, and give the base URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        try:
            status, kind, body = "200 OK", "text/event-stream", _stream(request)
        except ValueError as error:
            status, kind = "400 Bad Request", "application/json"
            body = json.dumps({"error": {"message": str(error)}})
        head = f"HTTP/1.1 {status}\r\ncontent-type: {kind}\r\ncontent-length: {len(body)}"
        self.wfile.write(f"{head}\r\n\r\n{body}".encode("ascii"))


def _stream(request: dict[str, Any]) -> str:
    job = Job.of(request["model"])
    results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
    if results != [record(number) for number in range(len(results))]:
        raise ValueError("The request does not hold every tool result so far.")
    if not (request.get("stream") and request.get("tools")):
        raise ValueError("The request must offer the tool and ask for a stream.")

    if len(results) < job.calls:
        deltas, finish = _call(len(results)), "tool_calls"
    else:
        deltas, finish = [{"content": WORD}] * job.words, "stop"
    steps = [({"role": "assistant", "content": ""}, None), *((it, None) for it in deltas)]
    chunks: list[dict[str, Any]] = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
        for delta, reason in [*steps, ({}, finish)]
    ]
    usage = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}
    chunks.append({"choices": [], "usage": usage})
    reply = {"id": uuid4().hex, "object": "chat.completion.chunk", "created": 1, "model": job.model}
    events = [*(json.dumps(reply | chunk) for chunk in chunks), "[DONE]"]
    return "".join(f"data: {event}\n\n" for event in events)


def _call(number: int) -> list[dict[str, Any]]:
    """A tool call in three deltas: its name, and its arguments in two halves."""
    named = {"name": "fetch_record", "arguments": ""}
    pieces: list[dict[str, Any]] = [
        {"id": f"call_{number}", "type": "function", "function": named},
        {"function": {"arguments": '{"number":'}},
        {"function": {"arguments": f"{number}}}"}},
    ]
    return [{"tool_calls": [{"index": 0, **piece}]} for piece in pieces]

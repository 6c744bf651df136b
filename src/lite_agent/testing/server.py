"""A model server on loopback that answers from a script, in all three wire formats.

It runs in threads of its own, so it serves any event loop, and other processes too.
"""

from __future__ import annotations

import json
import socket
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from random import Random
from threading import Condition, Thread
from typing import Any, Self

from lite_agent.core import ConfigError, ProviderError
from lite_agent.strategies.providers.guard import SCRIPTED_MARK
from lite_agent.testing.request_rules import WireFormat, check_request
from lite_agent.testing.server_script import (
    HTTPReply,
    ReceivedRequest,
    Render,
    ServerItem,
    Writer,
    error_reply,
)

_FORMATS: dict[str, WireFormat] = {
    "/messages": "anthropic",
    "/chat/completions": "openai-chat",
    "/responses": "openai-responses",
}


class ScriptedServer:
    """Answers each request with the script's next item. Use it in a `with` block.

    An item is text, a part, a list of them, a `ModelResponse`, a `ProviderError`, a `RawReply`,
    a `Fault`, or a function of the `ReceivedRequest` that returns one. With `check`, a request
    that its vendor would refuse gets status 400 and uses no item. `split` seeds the cutting of
    each body into random pieces. Without `stream`, replies are whole even if a stream is asked for.

    `pause` is the seconds between pieces.
    `pages` maps paths such as "/v1/models" to the JSON that they give. `render` writes the replies
    of another wire format, at any path, and refuses a request by raising `ProviderError`.
    """

    def __init__(
        self,
        script: Iterable[ServerItem] = (),
        *,
        check: bool = True,
        split: int | None = None,
        stream: bool = True,
        pause: float = 0.0,
        pages: Mapping[str, object] | None = None,
        render: Render | None = None,
    ) -> None:
        self.script: deque[ServerItem] = deque([script] if isinstance(script, str) else script)
        """The items that are left. More can be added at any time."""
        self.requests: list[ReceivedRequest] = []
        """Every request, including those that were refused."""
        self.refusals: list[str] = []
        """Why each refused request was refused."""
        self.connections = 0
        """How many connections have been accepted."""
        self.pages = dict(pages or {})
        """What each of these paths answers, to GET and POST alike."""
        self.stalled: set[socket.socket] = set()
        """The connections on which a client is waiting for a stalled reply."""
        self._pause = pause
        self._render = render
        self._check = check
        self._split = split
        self._stream = stream
        self._changed = Condition()
        self._open: dict[socket.socket, Thread] = {}
        self._listening: tuple[socket.socket, Thread] | None = None
        self._stopping = False
        self._crash: BaseException | None = None

    @property
    def url(self) -> str:
        """The `base_url` for any provider."""
        if self._listening is None:
            raise ConfigError(
                "The server is not running; use `with ScriptedServer(...) as server`."
            )
        return f"http://127.0.0.1:{self._listening[0].getsockname()[1]}/v1"

    def wait_until_idle(self, timeout: float = 5.0) -> bool:
        """Block until clients have closed all their connections. False if they do not in time."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._open, timeout)

    def hang_up(self) -> None:
        """Break the connections whose replies have stalled."""
        for connection in self.stalled.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        thread = Thread(target=self._accept, args=(listener,), daemon=True)
        self._listening, self._stopping = (listener, thread), False
        thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        """Stop the server, and raise what an item of the script raised."""
        if self._listening is None:
            return
        (listener, thread), self._listening, self._stopping = self._listening, None, True
        with listener, suppress(OSError), socket.create_connection(listener.getsockname()):
            thread.join()  # the connection wakes it
        with self._changed:
            serving = self._open.copy()
        for connection, thread in serving.items():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join(5)
        crash, self._crash = self._crash, None
        if crash:
            raise crash

    def _accept(self, listener: socket.socket) -> None:
        while True:
            connection, peer = listener.accept()
            if self._stopping:
                connection.close()
                return
            thread = Thread(target=self._serve, args=(connection, peer), daemon=True)
            with self._changed:
                self.connections += 1
                self._open[connection] = thread
            thread.start()

    def _serve(self, connection: socket.socket, peer: Any) -> None:
        try:
            with connection, suppress(OSError):
                _Handler(connection, peer, self)  # type: ignore[arg-type]
        finally:
            with self._changed:
                del self._open[connection]
                self._changed.notify_all()

    def _answer(self, path: str, headers: dict[str, str], data: bytes | None) -> HTTPReply:
        route = path.partition("?")[0]
        if route in self.pages:
            page = json.dumps(self.pages[route]).encode()
            return HTTPReply(200, {"content-type": "application/json"}, [page])
        known = next((name for end, name in _FORMATS.items() if route.endswith(end)), None)
        if data is None or not (known or self._render):
            return self._refuse("openai-chat", f"The server has no endpoint {route}.", 404)
        format = known or "openai-chat"
        try:
            body = json.loads(data)
        except ValueError as error:
            return self._refuse(format, f"The body is not valid JSON: {error}")
        known = None if self._render else known
        request = ReceivedRequest(known or "other", path, headers, body)
        with self._changed:
            self.requests.append(request)
            serial = len(self.requests)
        try:
            if self._check and known:
                check_request(known, data)
            item = self.script.popleft()
        except ProviderError as error:
            return self._refuse(format, str(error))
        except IndexError:
            return self._refuse(format, f"The script has no item left for request {serial}.")
        try:
            stream = bool(known and self._stream and request.body.get("stream"))
            return Writer(request, serial, stream, self._render).write(item)
        except BaseException as error:  # pytest's failures are no Exception
            if self._render and isinstance(error, ProviderError):
                return self._refuse(format, str(error))
            self._crash = self._crash or error
            return self._refuse(format, f"The script's item raised {error!r}.")

    def _refuse(self, format: WireFormat, reason: str, status: int = 400) -> HTTPReply:
        self.refusals.append(reason)
        return error_reply(format, ProviderError(reason, status=status))

    def _pieces(self, reply: HTTPReply) -> Iterator[bytes]:
        if self._split is None:
            yield from filter(None, reply.frames)
            return
        data, start, random = b"".join(reply.frames), 0, Random(self._split)
        while start < len(data):
            end = start + random.randint(1, random.choice((2, 16, 256)))
            yield data[start:end]
            start = end


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: ScriptedServer  # type: ignore[assignment]

    def do_OPTIONS(self) -> None:
        self.send_response_only(204)
        self.send_header("server", SCRIPTED_MARK)
        self.end_headers()

    def do_GET(self) -> None:
        self._reply(None)

    def do_POST(self) -> None:
        self._reply(self._body())

    def _reply(self, data: bytes | None) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server._answer(self.path, headers, data)
        if reply.status is not None:
            self._send(reply.status, reply)
        if reply.ending == "close":
            self.wfile.write(b"0\r\n\r\n")
            return
        if reply.ending == "stall":
            self.server.stalled.add(self.connection)
            try:
                self.rfile.read()  # until the client leaves, or the server stops
            finally:
                self.server.stalled.discard(self.connection)
        self.close_connection = True

    def _body(self) -> bytes:
        if self.headers.get("transfer-encoding", "").lower() != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        pieces = []
        while size := int(self.rfile.readline().partition(b";")[0] or b"0", 16):
            pieces.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(pieces)

    def _send(self, status: int, reply: HTTPReply) -> None:
        """Each piece is an HTTP chunk, which reaches the client's parser by itself."""
        self.send_response_only(status)
        for name, value in {**reply.headers, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in self.server._pieces(reply):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            if self.server._pause:
                time.sleep(self.server._pause)

    def log_message(self, format: str, *arguments: Any) -> None:
        """Keep quiet."""

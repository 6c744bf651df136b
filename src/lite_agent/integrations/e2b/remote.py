"""The host's side of `guest`: it sends lite-agent's own source to a sandbox, and calls it there."""

from __future__ import annotations

import io
import itertools
import json
import threading
import zipfile
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import anyio

from lite_agent.core import Image, Text, ToolError, ToolResult
from lite_agent.integrations.e2b.command import Command
from lite_agent.strategies.threads import run_in_thread

_HOST_ONLY = ("cli", "integrations", "local", "testing")
_PNG = ("image/png", "screenshot.png")  # the one kind of picture that these functions give
_UNPACK = """
import base64, io, runpy, sys, tempfile, zipfile
folder = tempfile.mkdtemp(prefix="lite-agent-")
zipfile.ZipFile(io.BytesIO(base64.b64decode(sys.stdin.buffer.readline()))).extractall(folder)
sys.path.insert(0, folder)
try:
    runpy.run_module("guest", run_name="__main__")
except ImportError as error:
    sys.exit(f"{error}. Use a template that `lite-agent template build` has made.")
"""


class Server:
    """Starts on first use, and again if it has died."""

    def __init__(self, start: Callable[[Sequence[str]], Command]) -> None:
        self._start = start
        self._starting = threading.Lock()
        self._line: _Line | None = None

    async def call(self, request: Mapping[str, object]) -> ToolResult:
        """Have a function called, once."""
        return await (await run_in_thread(self._connected)).call(request)

    def _connected(self) -> _Line:
        with self._starting:
            if self._line is None or not self._line.command.alive:
                self._line = _Line(self._start(["-c", _UNPACK]))
            return self._line


class _Line:
    """One guest, and the calls that wait for it."""

    def __init__(self, command: Command) -> None:
        self.command = command
        self._numbers = itertools.count(1)
        self._waiting: dict[int, Future[ToolResult | None]] = {}
        with suppress(anyio.BrokenResourceError):  # the call will say why
            command.write(_source())
        threading.Thread(target=self._listen, name="e2b calls", daemon=True).start()

    async def call(self, request: Mapping[str, object]) -> ToolResult:
        number = next(self._numbers)
        answer = self._waiting[number] = Future()
        try:
            with suppress(anyio.BrokenResourceError):
                if self.command.alive:
                    line = _encoded({"id": number, **request})
                    await run_in_thread(lambda: self.command.write(line), abandon=False)
                    if result := await run_in_thread(answer.result):
                        return result
        except anyio.get_cancelled_exc_class():
            with anyio.move_on_after(5, shield=True), suppress(anyio.BrokenResourceError):
                await self.command.send(_encoded({"cancel": number}))
            raise
        finally:
            self._settle(number, None)
        why = await self.command.ending()
        raise ToolError(f"The call got no answer, and may or may not have taken effect: {why}")

    def _listen(self) -> None:
        try:
            while True:
                answer = json.loads(self.command.read())
                self._settle(answer["id"], _result(answer))
        except anyio.BrokenResourceError:
            pass
        except Exception:  # programs in the sandbox can tamper with the guest
            self.command.kill()
        for number in list(self._waiting):
            self._settle(number, None)

    def _settle(self, number: int, result: ToolResult | None) -> None:
        if answer := self._waiting.pop(number, None):
            answer.set_result(result)


def _encoded(message: Mapping[str, object]) -> bytes:
    return json.dumps(message).encode() + b"\n"


def _result(answer: Mapping[str, Any]) -> ToolResult:
    content = tuple(
        Text(it) if isinstance(it, str) else Image.from_bytes(b64decode(it[0]), *_PNG)
        for it in answer["content"]
    )
    return ToolResult("", "", content, bool(answer["is_error"]), bool(answer["is_json"]))


@cache
def _source() -> bytes:
    package, archive = Path(__file__).parents[2], io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as it:
        it.writestr("guest.py", Path(__file__).with_name("guest.py").read_bytes())
        for path in package.rglob("*.py"):
            if (name := path.relative_to(package)).parts[0] not in _HOST_ONLY:
                it.writestr(f"lite_agent/{name.as_posix()}", path.read_bytes())
    return b64encode(archive.getvalue()) + b"\n"

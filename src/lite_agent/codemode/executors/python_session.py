"""The host's side of the `worker` package, over any `Link` to its stdin and stdout."""

from __future__ import annotations

import json
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import anyio

from lite_agent.codemode.executor import (
    MAX_CALL_BYTES,
    MAX_FILE_BYTES,
    MAX_READINGS,
    Call,
    Ended,
    File,
    Program,
    Reply,
    Step,
    Waiting,
)
from lite_agent.core import ConfigError
from lite_agent.strategies import SandboxError

MAX_LINE_BYTES = 4 * MAX_CALL_BYTES
# With a fixed seed, a set has the same order in every process.
ENVIRONMENT = {"PYTHONHASHSEED": "40127", "PYTHONUTF8": "1"}

_BROKEN = (anyio.IncompleteRead, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)
_GARBLED = (anyio.DelimiterNotFound, ValueError, TypeError, KeyError, RecursionError)

_WORKER_MODULES = ("errors", "channel", "repeatable", "calls", "loop", "folder", "pickling", "main")
"""Each comes after those that it imports."""
_LOADER = """
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

for name, source in sources.items():
    module = sys.modules[name] = module_from_spec(ModuleSpec(name, None))
    exec(compile(source, name, "exec"), vars(module))
module.main()
"""


class Link(Protocol):
    """A running worker. Once it has gone, `send` and `receive` raise anyio's stream errors."""

    @property
    def alive(self) -> bool:
        """Whether it runs, and can be used from this event loop."""

    async def send(self, line: bytes, /) -> None:
        """Write to its stdin."""

    async def receive(self) -> bytes:
        """Its next line, of up to `MAX_LINE_BYTES`."""

    async def ending(self) -> str:
        """Why it has gone, in words for the model."""

    async def aclose(self) -> None:
        """Kill it."""


@cache
def worker_source() -> str:
    """The `worker` package as one program, to run with `python -u -c`."""
    folder = Path(__file__).with_name("worker")
    sources = {"_lite_agent_worker": ""}
    for name in _WORKER_MODULES:
        sources[f"_lite_agent_worker.{name}"] = (folder / f"{name}.py").read_text(encoding="utf-8")
    return f"sources = {sources!r}{_LOADER}"


def checked_memory(memory_bytes: int) -> int:
    """A limit under which Python can start, or `ConfigError`."""
    if type(memory_bytes) is not int or memory_bytes < 2**26:
        raise ConfigError(f"memory_bytes is at least 67,108,864, not {memory_bytes!r}.")
    return memory_bytes


class Session:
    """An `Interpreter`. The worker runs the model's code, so nothing that it says is trusted."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._write: Callable[[str], object] = lambda text: None
        self._dead = False

    async def set_up(
        self, functions: Sequence[str], saved: bytes | None, *, effects: bool, memory: int
    ) -> None:
        """Wait until the worker is ready. `ValueError` means that `saved` is of no use."""
        setup = {
            "functions": list(functions),
            "saved": None if saved is None else b64encode(saved).decode(),
            "effects": effects,
            "memory": memory,
            "limits": {"call": MAX_CALL_BYTES, "files": MAX_FILE_BYTES, "readings": MAX_READINGS},
        }
        try:
            ready = await self._exchange(setup)
        except (*_BROKEN, *_GARBLED) as error:
            why = await self._exit_report(error)
            raise SandboxError(f"Python did not start in the sandbox: {why}") from None
        if ready["error"] is not None:
            raise ValueError(f"The saved state cannot be restored: {ready['error']}")

    @property
    def alive(self) -> bool:
        """Whether it still has its variables."""
        return not self._dead and self._link.alive

    async def start(self, program: Program, write: Callable[[str], object], /) -> Step:
        """Begin a program."""
        self._write = write
        return await self._step({"start": asdict(program)})

    async def resume(self, replies: Mapping[int, Reply], /) -> Step:
        """Answer calls."""
        return await self._step({"replies": [[n, it.value, it.error] for n, it in replies.items()]})

    async def save(self) -> bytes | None:
        """The variables, if they pickle."""
        try:
            saved = (await self._exchange({"save": True}))["saved"]
            return None if saved is None else b64decode(saved)
        except (*_BROKEN, *_GARBLED):
            self._dead = True
            return None

    async def aclose(self) -> None:
        """Kill the worker."""
        self._dead = True
        await self._link.aclose()

    async def _exchange(self, message: Mapping[str, object]) -> Any:
        await self._link.send(json.dumps(message).encode() + b"\n")
        while True:
            answer = json.loads(await self._link.receive())
            if "output" not in answer:
                return answer
            self._write(str(answer["output"]))

    async def _step(self, message: Mapping[str, object]) -> Step:
        try:
            answer = await self._exchange(message)
            if "calls" in answer:
                return _waiting(answer)
            self._dead = bool(answer["spent"])
            error, value = (None if it is None else str(it) for it in answer["ended"])
            files = [
                File(str(path), int(size), None if content is None else b64decode(content))
                for path, size, content in answer["files"]
            ]
            return Ended(error, value, files)
        except (*_BROKEN, *_GARBLED) as failure:
            return Ended(f"The interpreter died: {await self._exit_report(failure)}")

    async def _exit_report(self, error: Exception) -> str:
        self._dead = True
        if isinstance(error, _BROKEN):
            return await self._link.ending()
        return "it sent something that is too large, or cannot be read."


def _waiting(answer: Mapping[str, Any]) -> Waiting:
    calls = [
        Call(int(number), str(function), list(positional), dict(keywords))
        for number, function, positional, keywords in answer["calls"]
    ]
    timeout = None if answer["timeout"] is None else float(answer["timeout"])
    return Waiting(calls, timeout, [float(it) for it in answer["readings"][:MAX_READINGS]])

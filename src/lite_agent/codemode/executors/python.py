"""Full CPython, confined by a `Sandbox`."""

from __future__ import annotations

import json
import os
import sys
import weakref
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import asdict
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from typing import Any

import anyio
from anyio.lowlevel import current_token
from anyio.streams.buffered import BufferedByteReceiveStream

from lite_agent.codemode.executor import (
    MAX_CALL_BYTES,
    MAX_FILE_BYTES,
    MAX_READINGS,
    Call,
    Ended,
    File,
    Interpreter,
    Program,
    Reply,
    Step,
    Waiting,
)
from lite_agent.core import Command, ConfigError, Sandbox
from lite_agent.core.tasks import spawn
from lite_agent.strategies.sandboxes import (
    RunningCommand,
    SandboxError,
    SandboxSettings,
    open_command,
    platform_sandbox,
)

_MAX_LINE_BYTES = 4 * MAX_CALL_BYTES
_HARMLESS = ("PATH", "HOME", "TZ", "LANG", "LC_*")
_BROKEN = (anyio.IncompleteRead, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)
_GARBLED = (anyio.DelimiterNotFound, ValueError, TypeError, KeyError, RecursionError)


class PythonExecutor:
    """Runs programs in a CPython process inside `sandbox`.

    The default sandbox shows only the system and this Python with its packages, and has no
    network and nowhere to write but a scratch folder. `python` is another interpreter, from 3.11.
    """

    def __init__(
        self,
        sandbox: Sandbox | None = None,
        *,
        python: str | os.PathLike[str] | None = None,
        memory_bytes: int = 2**30,
    ) -> None:
        if type(memory_bytes) is not int or memory_bytes < 2**26:
            raise ConfigError(f"memory_bytes is at least 67,108,864, not {memory_bytes!r}.")
        if sandbox is None:
            homes = [sys.prefix, sys.base_prefix]
            settings = SandboxSettings(workdir=sys.base_prefix, allow_read=homes, allow_write=[])
            sandbox = platform_sandbox(settings)
        elif not hasattr(sandbox, "confine"):
            raise ConfigError(f"PythonExecutor takes a sandbox, not {sandbox!r}.")
        self.sandbox = sandbox
        self._python = os.fspath(python or sys.executable)
        self._memory = memory_bytes

    @property
    def description(self) -> str:
        """What the model is told."""
        if self.permits_effects:
            return "Full Python, in a sandbox."
        return "Full Python, in a sandbox with no network; it can write only scratch files."

    @property
    def permits_effects(self) -> bool:
        """What the sandbox says. One that does not say is taken to permit them."""
        return bool(getattr(self.sandbox, "permits_effects", True))

    async def open(
        self, functions: Sequence[str], seconds: float, saved: bytes | None = None, /
    ) -> Interpreter:
        """Start the process, and wait until it is ready."""
        command = Command(
            (self._python, "-s", "-P", "-u", "-c", _worker()), env=self._environment()
        )
        setup = {
            "functions": list(functions),
            "saved": None if saved is None else b64encode(saved).decode(),
            "effects": self.permits_effects,
            "memory": self._memory,
            "limits": {"call": MAX_CALL_BYTES, "files": MAX_FILE_BYTES, "readings": MAX_READINGS},
        }
        async with AsyncExitStack() as stack:
            opening = open_command(self.sandbox, command, pipes=True, max_output=2000)
            held = _Held(opening)
            stack.push_async_callback(held.aclose)
            interpreter = _Interpreter(await held.process())
            try:
                ready = await interpreter.exchange(setup)
            except (*_BROKEN, *_GARBLED) as error:
                why = await interpreter.last_words(error)
                raise SandboxError(f"{self._python} did not start in the sandbox: {why}") from None
            if ready["error"] is not None:
                raise ValueError(f"The saved state cannot be restored: {ready['error']}")
            interpreter.stack = stack.pop_all()
        weakref.finalize(interpreter, held.abandon)
        return interpreter

    def _environment(self) -> dict[str, str]:
        """It is built here, as a sandbox need not scrub what it is given."""
        passed = (*_HARMLESS, *getattr(getattr(self.sandbox, "settings", None), "pass_env", ()))
        kept = {k: v for k, v in os.environ.items() if any(fnmatchcase(k, it) for it in passed)}
        # With a fixed seed, a set has the same order in every process.
        return kept | {"PYTHONHASHSEED": "40127", "PYTHONUTF8": "1"}


@cache
def _worker() -> str:
    return Path(__file__).with_name("python_worker.py").read_text(encoding="utf-8")


class _Held:
    """Keeps a command's block open in a task of its own, which the end of the loop unwinds."""

    def __init__(self, opening: AbstractAsyncContextManager[RunningCommand]) -> None:
        self._scope = anyio.CancelScope()
        self._opened, self._ended = anyio.Event(), anyio.Event()
        self._outcome: RunningCommand | Exception = SandboxError("The event loop is ending.")
        self._loop: Any = current_token().native_token
        self._task = spawn(partial(self._hold, opening), "interpreter")

    async def _hold(self, opening: AbstractAsyncContextManager[RunningCommand]) -> None:
        try:
            with self._scope:
                async with opening as process:
                    self._outcome = process
                    self._opened.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self._outcome = error
        finally:
            self._opened.set()
            self._ended.set()

    async def process(self) -> RunningCommand:
        await self._opened.wait()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    def abandon(self) -> None:
        """Have the block left soon. The garbage collector calls this, in any thread."""
        soon = getattr(self._loop, "call_soon_threadsafe", None) or self._loop.run_sync_soon
        with suppress(RuntimeError):  # the loop has ended, and the process with it
            soon(self._scope.cancel)

    async def aclose(self) -> None:
        self._scope.cancel()
        with anyio.CancelScope(shield=True):
            await self._ended.wait()


class _Interpreter:
    """The worker runs the model's code, so nothing that it says is trusted to be well formed."""

    def __init__(self, process: RunningCommand) -> None:
        self.stack = AsyncExitStack()
        self._process = process
        self._lines = BufferedByteReceiveStream(process.stdout)
        self._loop = current_token()
        self._write: Callable[[str], object] = len
        self._dead = False

    @property
    def alive(self) -> bool:
        return not self._dead and self._loop == current_token() and self._process.result is None

    async def start(self, program: Program, write: Callable[[str], object], /) -> Step:
        self._write = write
        return await self._step({"start": asdict(program)})

    async def resume(self, replies: Mapping[int, Reply], /) -> Step:
        return await self._step({"replies": [[n, it.value, it.error] for n, it in replies.items()]})

    async def save(self) -> bytes | None:
        try:
            saved = (await self.exchange({"save": True}))["saved"]
            return None if saved is None else b64decode(saved)
        except (*_BROKEN, *_GARBLED):
            self._dead = True
            return None

    async def aclose(self) -> None:
        self._dead = True
        if self._loop == current_token():
            await self.stack.aclose()
        else:  # the end of its own loop has killed it, or this does
            with suppress(Exception):
                self._process.kill()

    async def exchange(self, message: Mapping[str, object]) -> Any:
        await self._process.stdin.send(json.dumps(message).encode() + b"\n")
        while True:
            answer = json.loads(await self._lines.receive_until(b"\n", _MAX_LINE_BYTES))
            if "output" not in answer:
                return answer
            self._write(str(answer["output"]))

    async def _step(self, message: Mapping[str, object]) -> Step:
        try:
            answer = await self.exchange(message)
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
            return Ended(f"The interpreter died: {await self.last_words(failure)}")

    async def last_words(self, error: Exception) -> str:
        self._dead = True
        if isinstance(error, _BROKEN):
            with anyio.move_on_after(2):
                ended = await self._process.wait()
                return f"exit code {ended.exit_code}. {ended.output}".strip()
        return "it sent something that is too large, or cannot be read."


def _waiting(answer: Mapping[str, Any]) -> Waiting:
    calls = [
        Call(int(number), str(function), list(positional), dict(keywords))
        for number, function, positional, keywords in answer["calls"]
    ]
    timeout = None if answer["timeout"] is None else float(answer["timeout"])
    return Waiting(calls, timeout, [float(it) for it in answer["readings"][:MAX_READINGS]])

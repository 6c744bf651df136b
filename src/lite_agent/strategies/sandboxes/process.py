"""A started command, and how it ended.

The process held here is the command's supervisor (see `programs/supervisor.py`). A result exists
only once the supervisor has ended, so all that the command started is dead, and its output is read.
"""

from __future__ import annotations

import codecs
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, Process

from lite_agent.core import ConfigError
from lite_agent.strategies.sandboxes.output import OutputBuffer

_DYING_SECONDS = 10
_DRAINING_SECONDS = 2


@dataclass(frozen=True, slots=True)
class CommandResult:
    """How a command ended. After signal N, `exit_code` is 128 + N, as in a shell."""

    exit_code: int
    output: str
    timed_out: bool = False
    omitted: int = 0
    """How many characters were dropped from the middle of `output`."""


class RunningCommand:
    """What `open_command` gives. Its output and result can still be read after the block."""

    def __init__(
        self,
        supervisor: Process,
        lifeline: BinaryIO,
        max_output: int,
        on_output: Callable[[str], object] | None,
    ) -> None:
        self._supervisor = supervisor
        self._lifeline = lifeline
        self._on_output = on_output
        self._output = OutputBuffer(max_output)
        self._unread = OutputBuffer(max_output)
        self._waiting = anyio.CancelScope()
        self._ended = anyio.Event()
        self._timed_out = False

    @property
    def stdin(self) -> ByteSendStream:
        """The command's input, with `pipes=True`."""
        if self._supervisor.stdin is None:
            raise ConfigError("The command's stdin is closed. Open it with pipes=True.")
        return self._supervisor.stdin

    @property
    def stdout(self) -> ByteReceiveStream:
        """The command's standard output, with `pipes=True`."""
        if self._supervisor.stderr is None or self._supervisor.stdout is None:
            raise ConfigError("The command's stdout goes to `output`. Open it with pipes=True.")
        return self._supervisor.stdout

    @property
    def output(self) -> str:
        """The head and the tail of what the command has printed."""
        return self._output.text()

    @property
    def result(self) -> CommandResult | None:
        """How the command ended, or None while it runs."""
        return self._result() if self._ended.is_set() else None

    def take_output(self) -> str:
        """The head and the tail of what the command has printed since the last call."""
        text = self._unread.text()
        self._unread.clear()
        return text

    async def wait(self) -> CommandResult:
        """Wait until the command and all that it started have ended."""
        await self._ended.wait()
        return self._result()

    def kill(self) -> None:
        """Kill the command and all that it started. `wait` tells when they are dead."""
        if not self._lifeline.closed:
            # Closing alone is not enough, since a fork of this process may hold the pipe too.
            with suppress(BrokenPipeError), self._lifeline:
                os.write(self._lifeline.fileno(), b"\n")
        self._waiting.cancel()

    def _result(self) -> CommandResult:
        code = self._supervisor.returncode
        if code is None:  # it would not die in time, and was killed just now
            code = -signal.SIGKILL
        if code < 0:
            code = 128 - code
        return CommandResult(code, self.output, self._timed_out, self._output.omitted)

    async def _watch(self, timeout: float | None) -> None:
        """Collect the output, and see the command to its end."""
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._collect)
                await self._wait_or_time_out(timeout)
                # Only a process out of the supervisor's reach can still hold the pipe.
                tasks.cancel_scope.deadline = anyio.current_time() + _DRAINING_SECONDS
        finally:
            self.kill()
            self._ended.set()

    async def _wait_or_time_out(self, timeout: float | None) -> None:
        try:
            with self._waiting, anyio.move_on_after(timeout) as limit:
                await self._supervisor.wait()
            self._timed_out = limit.cancelled_caught
        finally:
            self.kill()
            with anyio.move_on_after(_DYING_SECONDS, shield=True):
                await self._supervisor.wait()
            if self._supervisor.returncode is None:
                self._supervisor.kill()

    async def _collect(self) -> None:
        stream = self._supervisor.stderr or self._supervisor.stdout
        assert stream is not None
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        async for data in stream:
            self._keep(decoder.decode(data))
        self._keep(decoder.decode(b"", final=True))

    def _keep(self, text: str) -> None:
        if text:
            self._output.write(text)
            self._unread.write(text)
            if self._on_output is not None:
                self._on_output(text)

"""A Python process in a sandbox, spoken to in lines over its stdin and stdout.

E2B's synchronous client is used from threads, so callers can be on any event loop.
"""

from __future__ import annotations

import os
import queue
import secrets
import shlex
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress

import anyio
import e2b

from lite_agent.codemode.executors.python_session import ENVIRONMENT, MAX_LINE_BYTES
from lite_agent.strategies.sandboxes.output import OutputBuffer
from lite_agent.strategies.threads import run_in_thread

MARK = "LITE_AGENT_COMMAND"
"""A variable with a command's `owner`, and the line that ends what a login script prints."""
GONE = "the sandbox expired or was lost, with its files and processes."

_CHUNK_BYTES = 2**20
_LINES_AHEAD = 16
_PARTING_SECONDS = 10
_HOST = secrets.token_hex(8)
# E2B kills one process and not its children. So each inherits a variable, by which a watcher finds
# them when the command has ended, even those in sessions of their own.
_SWEEP = """
( {
  tail --pid=$$ -s 0.1 -f /dev/null
  kill -9 $(grep -lzx LITE_AGENT_ROOT=$$ /proc/[0-9]*/environ | cut -d/ -f3)
} <&- >/dev/null 2>&1 & )
export LITE_AGENT_ROOT=$$
"""


def owner() -> str:
    """What tells this process's commands from those that another has left."""
    return f"{_HOST}-{os.getpid()}"


class Command:
    """Making one blocks until it has started. It is a `Link`, and nothing it says is trusted."""

    def __init__(self, sandbox: e2b.Sandbox, workdir: str, arguments: Sequence[str]) -> None:
        folder, python = shlex.quote(workdir), shlex.join(["python3", "-P", "-u", *arguments])
        self._sandbox = sandbox
        self._handle = sandbox.commands.run(
            f"{_SWEEP}mkdir -p {folder} && cd {folder} && printf '\\n{MARK}\\n' && exec {python}",
            background=True,
            stdin=True,
            envs={**ENVIRONMENT, MARK: owner()},
            timeout=0,
            retain_output=False,
        )
        self._lines: queue.Queue[bytes] = queue.Queue(_LINES_AHEAD)
        self._errors = OutputBuffer(2000)
        self._sending = threading.Lock()
        self._over, self._read_out = threading.Event(), threading.Event()
        self._why = "its connection broke."
        threading.Thread(target=self._pump, name="e2b command", daemon=True).start()

    @property
    def alive(self) -> bool:
        """Whether it runs, as far as is known."""
        return not self._over.is_set()

    async def send(self, line: bytes, /) -> None:
        """Write all of a line, even if the caller is cancelled."""
        await run_in_thread(lambda: self.write(line))

    def write(self, line: bytes) -> None:
        """As `send`, blocking."""
        try:
            with self._sending:
                for start in range(0, len(line), _CHUNK_BYTES):
                    self._handle.send_stdin(line[start : start + _CHUNK_BYTES])
        except Exception as error:  # the client's have no common base
            self.kill()  # it may hold half a line
            raise anyio.BrokenResourceError from error

    async def receive(self) -> bytes:
        """The next line. One that is cancelled may lose it."""
        return await run_in_thread(self.read)

    def read(self) -> bytes:
        """As `receive`, blocking."""
        while self.alive or not self._lines.empty():
            if line := self._lines.get():
                return line
        raise anyio.BrokenResourceError

    async def ending(self) -> str:
        """Why it has gone."""

        def explain() -> str:
            with suppress(Exception):
                if not self._sandbox.is_running(request_timeout=_PARTING_SECONDS):
                    return GONE
            self._read_out.wait(2)
            return f"{self._why} {self._errors.text()}".strip()

        return await run_in_thread(explain)

    async def aclose(self) -> None:
        """Kill it."""
        if self.alive:
            with anyio.CancelScope(shield=True):
                await run_in_thread(self.kill)

    def kill(self) -> None:
        """Blocking. If the sandbox cannot be reached, the command ends with its lifetime."""
        self.forget()
        with suppress(Exception):
            self._sandbox.commands.kill(self._handle.pid, request_timeout=_PARTING_SECONDS)

    def forget(self) -> None:
        """Take it to have ended, and wake its reader."""
        self._over.set()
        with suppress(queue.Full):
            self._lines.put_nowait(b"")

    def _pump(self) -> None:
        try:
            lines = self._split()
            any(line == MARK.encode() for line in lines)
            for line in lines:
                self._offer(line)
            self._why = f"exit code {self._handle.wait().exit_code}."
        except e2b.CommandExitException as error:
            self._why = f"exit code {error.exit_code}."
        except Exception as error:
            self._why = f"its connection broke: {error}"
            self.kill()
        finally:
            self._read_out.set()
            self.forget()

    def _split(self) -> Iterator[bytes]:
        held = bytearray()
        for output, errors, _ in self._handle:
            self._errors.write(errors or "")
            *ends, rest = (output or "").encode().split(b"\n")
            for end in ends:
                yield bytes(held + end)
                held.clear()
            held += rest
            if len(held) > MAX_LINE_BYTES:
                raise ValueError(f"it sent a line of over {MAX_LINE_BYTES:,} bytes.")

    def _offer(self, line: bytes) -> None:
        while self.alive:
            with suppress(queue.Full):
                return self._lines.put(line, timeout=1)
        return None

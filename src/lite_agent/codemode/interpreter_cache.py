"""Where each session's interpreter is kept between steps, in bounded memory."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import anyio

from lite_agent.codemode.executor import Interpreter
from lite_agent.foundation.tasks import close_all

if TYPE_CHECKING:
    from lite_agent.codemode.driver import Driver

MAX_SAVED_BYTES = 64 * 2**20
MAX_SAVED = 10_000
_SAVING_SECONDS = 5


@dataclass(slots=True)
class Variables:
    """A session's variables: in an `interpreter`, or `saved`, or there are none yet."""

    interpreter: Interpreter | None = None
    saved: bytes | None = None
    names: set[str] = field(default_factory=set)
    """What earlier programs may have set."""
    defined: set[str] = field(default_factory=set)
    """Those of `names` that are the programs' own functions."""
    has_files: bool = False
    tag: str | None = None
    """What the session's log must say for these to be its own."""
    paused: Driver | None = None
    """A program that waits for a person."""

    async def aclose(self) -> None:
        """End the interpreter."""
        interpreter, self.interpreter = self.interpreter, None
        if interpreter is not None:
            await close_all([interpreter])


class InterpreterCache:
    """Keeps `capacity` interpreters running. Older ones are saved, and the oldest dropped."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._running: dict[str, Variables] = {}
        self._saved: dict[str, Variables] = {}
        self._bytes = 0

    async def take(self, session_id: str, tag: str | None) -> Variables | None:
        """Take out a session's variables, if they are those that its log means."""
        variables = self._pop(session_id)
        if variables is None:
            return None
        if variables.tag == tag and (not variables.interpreter or variables.interpreter.alive):
            return variables
        await variables.aclose()
        return None

    async def put(self, session_id: str, variables: Variables) -> None:
        """Keep them for the session's next step."""
        displaced = self._pop(session_id)
        self._running[session_id] = variables
        if displaced is not None:
            await displaced.aclose()
        while len(self._running) > self._capacity:
            await self._evict(next(iter(self._running)))

    async def _evict(self, session_id: str) -> None:
        variables = self._running.pop(session_id)
        with anyio.move_on_after(_SAVING_SECONDS, shield=True):
            if variables.interpreter and variables.interpreter.alive and not variables.paused:
                variables.saved = await variables.interpreter.save()
        if variables.saved is not None and session_id not in self._running:
            self._pop(session_id)
            self._saved[session_id] = variables
            self._bytes += len(variables.saved)
        while self._bytes > MAX_SAVED_BYTES or len(self._saved) > MAX_SAVED:
            self._pop(next(iter(self._saved)))
        await variables.aclose()

    def _pop(self, session_id: str) -> Variables | None:
        if variables := self._saved.pop(session_id, None):
            self._bytes -= len(variables.saved or b"")
        return self._running.pop(session_id, variables)

    async def aclose(self) -> None:
        """End every interpreter, and forget what was saved."""
        running, self._running, self._saved, self._bytes = self._running, {}, {}, 0
        await close_all(running.values())

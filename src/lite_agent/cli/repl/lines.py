"""Prompts from a pipe or a file."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from threading import Thread
from typing import Any

from lite_agent.cli.piped import LIMIT, as_prompt


class Lines:
    """Stands in for the keyboard. It answers no question: its lines were written beforehand."""

    draft = ""

    def __init__(self) -> None:
        self._reading: asyncio.Future[bytes] | None = None

    def held(self) -> AbstractContextManager[None]:
        """There is no terminal to hold."""
        return nullcontext()

    def listening(self, interrupt: Callable[[], object]) -> AbstractContextManager[None]:
        """The next line waits its turn."""
        return nullcontext()

    async def prompt(self, until: asyncio.Event) -> str | None:
        """The next line, or None as soon as `until` is set. The end raises `EOFError`."""
        if self._reading is None:
            result: Future[bytes] = Future()
            Thread(target=_read, args=(result,), daemon=True).start()
            self._reading = asyncio.wrap_future(result)
        displaced: asyncio.Future[Any] = asyncio.ensure_future(until.wait())
        try:
            await asyncio.wait([self._reading, displaced], return_when=asyncio.FIRST_COMPLETED)
        finally:
            displaced.cancel()
        if not self._reading.done():
            return None
        line, self._reading = self._reading.result(), None
        if not line:
            raise EOFError
        return as_prompt(line).rstrip("\n")


def _read(result: Future[bytes]) -> None:
    try:
        # Past the buffer, whose lock a thread must not hold when Python exits.
        stream = sys.stdin and getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
        result.set_result(stream.readline(LIMIT + 1) if stream else b"")
    except OSError as error:
        result.set_exception(error)

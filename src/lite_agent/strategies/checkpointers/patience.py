"""How long a call waits for storage that does not answer, so that waits do not add up.

- The time in the queue for a thread counts, from the storage's last answer to any call.
- A run whose write has failed reads back and writes once more. So for a while after a session's
  call has waited in vain, its next calls wait only briefly.
- While a call whose caller gave up still hangs, its session's next calls fail at once.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

_BRIEF_SECONDS = 1.0
_REMEMBERED_SECONDS = 10.0


@dataclass
class _Call:
    since: float
    seconds: float
    is_running: bool = False


class Patience:
    """Gives each blocking call `seconds` without an answer. The call itself asks what is `left`."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._answered = 0.0
        self._thread = threading.local()
        self._mutex = threading.Lock()
        self._failed: dict[str | None, tuple[float, _Call]] = {}  # by session, oldest first

    @contextmanager
    def timing(self, session_id: str | None, work: Callable[[], T]) -> Iterator[Callable[[], T]]:
        """Start the clock, and give the function to run in a thread inside the block."""
        asked = time.monotonic()
        call = _Call(asked, float("inf"))
        if failed := self._failed.get(session_id):
            at, earlier = failed
            if earlier.is_running:
                raise TimeoutError("an earlier call for this session still has no answer")
            if asked - at < _REMEMBERED_SECONDS:
                call.seconds = _BRIEF_SECONDS

        def timed() -> T:
            call.since, call.is_running = max(asked, self._answered), True
            self._thread.call = call
            try:
                return work()
            finally:
                call.is_running = False

        try:
            yield timed
        except BaseException:
            if time.monotonic() - call.since >= min(self.seconds, _BRIEF_SECONDS):
                self._remember(session_id, call)
            raise

    def restart(self) -> None:
        """Start the clock for work in this thread that no caller waits for."""
        self._thread.call = _Call(time.monotonic(), self.seconds)

    def left(self) -> float:
        """The seconds that this thread's call may still wait."""
        call: _Call = self._thread.call
        return max(call.since + min(call.seconds, self.seconds) - time.monotonic(), 0)

    def answered(self) -> None:
        """The storage has given this thread's call a sign of life."""
        self._thread.call.since = self._answered = time.monotonic()

    def _remember(self, session_id: str | None, call: _Call) -> None:
        now = time.monotonic()
        with self._mutex:
            self._failed.pop(session_id, None)
            self._failed[session_id] = (now, call)
            while now - self._failed[oldest := next(iter(self._failed))][0] > _REMEMBERED_SECONDS:
                del self._failed[oldest]

"""Blocking calls that are usually quick, made from an event loop at little cost.

Waking a loop from a thread costs more than such a call does. So the loop waits on the spot, for at
most `PATIENCE_SECONDS`, and only a call that takes longer is awaited in the usual way.
"""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from anyio.lowlevel import checkpoint

from lite_agent.strategies.threads import run_in_thread

T = TypeVar("T")

PATIENCE_SECONDS = 0.001
_SECONDS_BETWEEN_YIELDS = 0.005


class _Job(Generic[T]):
    value: T

    def __init__(self, work: Callable[[], T]) -> None:
        self.work = work
        self.error: BaseException | None = None
        self.done = False
        self.undone = threading.Lock()
        self.undone.acquire()

    def do(self) -> None:
        try:
            self.value = self.work()
        except BaseException as error:
            self.error = error
        self.done = True
        self.undone.release()


class DedicatedThread:
    """A thread of its own, which takes calls in order. It ends with this object."""

    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[_Job[Any] | None] = SimpleQueue()
        self._yielded = time.monotonic()
        self._last: weakref.ref[_Job[Any]] | None = None
        self._thread = threading.Thread(target=_serve, args=[self._jobs], name=name, daemon=True)
        self._thread.start()
        weakref.finalize(self, self._jobs.put, None)

    @property
    def busy(self) -> bool:
        """Whether a call is under way, though its caller may have been cancelled."""
        job = self._last() if self._last else None
        return job is not None and not job.done

    @property
    def alive(self) -> bool:
        """False in a forked child, which has no such thread."""
        return self._thread.is_alive()

    async def pace(self) -> None:
        """Let other tasks run now and then, as a call that is quick never does."""
        if time.monotonic() - self._yielded > _SECONDS_BETWEEN_YIELDS:
            await checkpoint()
            self._yielded = time.monotonic()

    async def run(self, work: Callable[[], T]) -> T:
        """Call a function in the thread. A cancel abandons the call, which goes on."""
        await self.pace()
        job = _Job(work)
        self._last = weakref.ref(job)
        self._jobs.put(job)
        if not job.undone.acquire(timeout=PATIENCE_SECONDS):
            await run_in_thread(job.undone.acquire)
        if job.error is not None:
            raise job.error
        return job.value


def _serve(jobs: SimpleQueue[_Job[Any] | None]) -> None:
    while job := jobs.get():
        job.do()
        del job  # it may hold the `DedicatedThread`

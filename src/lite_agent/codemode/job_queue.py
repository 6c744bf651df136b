"""Work that its caller does not wait for."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Awaitable, Callable

import anyio

from lite_agent.foundation.tasks import is_fault, plain
from lite_agent.strategies.owned_task import OwnedTask

_log = logging.getLogger("lite_agent.codemode")


class JobQueue:
    """Runs each session's jobs one by one, in order. One that fails is logged, not retried."""

    def __init__(self, *, per_session: int = 100, in_all: int = 10_000, grace: float = 30) -> None:
        self._per_session, self._in_all, self._grace = per_session, in_all, grace
        self._jobs: set[OwnedTask] = set()
        self._last: dict[str, OwnedTask] = {}
        self._counts: Counter[str] = Counter()
        self._successes: Counter[str] = Counter()  # of the sessions that have jobs

    def offer(self, session_id: str, title: str, work: Callable[[], Awaitable[object]]) -> bool:
        """Queue a job. False if there is no room for it."""
        if self._counts[session_id] >= self._per_session or len(self._jobs) >= self._in_all:
            return False
        before = self._last.get(session_id)

        async def run() -> None:
            try:
                failed = f"{title} failed in the session {session_id!r}"
                if await _run_after(before, work, failed):
                    self._successes[session_id] += 1
            finally:
                self._jobs.remove(job)
                self._counts[session_id] -= 1
                if not self._counts[session_id]:
                    del self._counts[session_id], self._last[session_id]
                    del self._successes[session_id]

        job = self._last[session_id] = OwnedTask(run, f"lite-agent {title}")
        self._jobs.add(job)
        self._counts[session_id] += 1
        return True

    async def settled(self, session_id: str) -> None:
        """Wait for the jobs that a session has queued so far."""
        if last := self._last.get(session_id):
            await last.wait()

    async def drain(self, session_id: str) -> None:
        """Wait for a session's jobs, until a whole grace passes in which none succeeds."""
        while session_id in self._last:
            before = self._successes[session_id]
            with anyio.move_on_after(self._grace) as waiting:
                await self.settled(session_id)
            if waiting.cancelled_caught and self._successes[session_id] == before:
                return

    async def aclose(self) -> None:
        """Drain every session's jobs, and cancel those that are stuck."""
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as sessions:
                for session_id in self._last:
                    sessions.start_soon(self.drain, session_id)
        left = list(self._jobs)
        for job in left:
            job.cancel()
        with anyio.CancelScope(shield=True):
            for job in left:
                await job.wait()


async def _run_after(
    before: OwnedTask | None, work: Callable[[], Awaitable[object]], failed: str
) -> bool:
    try:
        if before:
            await before.wait()
        await work()
    except BaseException as raised:
        if not is_fault(problem := plain(raised)):
            _log.warning("%s: it was cancelled", failed)
            raise
        _log.warning("%s: %s", failed, problem)
        return False
    return True

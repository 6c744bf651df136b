"""Work that its caller does not wait for."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anyio

from lite_agent.core.tasks import is_fault, plain, spawn

_log = logging.getLogger("lite_agent.codemode")


@dataclass(eq=False, slots=True)
class _Job:
    session_id: str
    ended: anyio.Event = field(default_factory=anyio.Event)
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    task: object = None


class Outbox:
    """Runs each session's jobs one by one, in order. One that fails is logged, not retried."""

    def __init__(self, *, per_session: int = 100, in_all: int = 10_000, grace: float = 30) -> None:
        self._per_session, self._in_all, self._grace = per_session, in_all, grace
        self._jobs: set[_Job] = set()
        self._last: dict[str, _Job] = {}
        self._counts: Counter[str] = Counter()

    def offer(self, session_id: str, title: str, work: Callable[[], Awaitable[object]]) -> bool:
        """Queue a job. False if there is no room for it."""
        if self._counts[session_id] >= self._per_session or len(self._jobs) >= self._in_all:
            return False
        job, before = _Job(session_id), self._last.get(session_id)
        self._jobs.add(job)
        self._last[session_id] = job
        self._counts[session_id] += 1
        job.task = spawn(lambda: self._run(job, before, title, work), f"lite-agent {title}")
        return True

    async def _run(
        self, job: _Job, before: _Job | None, title: str, work: Callable[[], Awaitable[object]]
    ) -> None:
        problem: object = "it was cancelled"
        try:
            with job.scope:
                if before:
                    await before.ended.wait()
                await work()
                problem = None
        except BaseException as raised:
            if not is_fault(problem := plain(raised)):
                raise
        finally:
            if problem is not None:
                _log.warning("%s failed in the session %r: %s", title, job.session_id, problem)
            self._jobs.remove(job)
            self._counts[job.session_id] -= 1
            if not self._counts[job.session_id]:
                del self._counts[job.session_id], self._last[job.session_id]
            job.ended.set()

    async def settled(self, session_id: str) -> None:
        """Wait for the jobs that a session has queued so far."""
        if last := self._last.get(session_id):
            await last.ended.wait()

    async def aclose(self) -> None:
        """Let the jobs finish, and cancel those that outlast the grace."""
        with anyio.move_on_after(self._grace, shield=True):
            while self._jobs:
                await next(iter(self._jobs)).ended.wait()
        left = list(self._jobs)
        for job in left:
            job.scope.cancel()
        with anyio.CancelScope(shield=True):
            for job in left:
                await job.ended.wait()

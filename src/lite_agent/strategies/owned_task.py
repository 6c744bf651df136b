"""A task that an object or a block owns.

Unlike one in a task group, it can be ended from any task, and its error is not wrapped in a group.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio

from lite_agent.foundation.tasks import plain, spawn


class OwnedTask:
    """Starts `work` at once, outside the caller's cancel scopes. Keep it until it has ended."""

    def __init__(self, work: Callable[[], Awaitable[object]], name: str) -> None:
        self.error: BaseException | None = None
        self._scope, self._ended = anyio.CancelScope(), anyio.Event()
        self._task = spawn(lambda: self._run(work), name)

    async def _run(self, work: Callable[[], Awaitable[object]]) -> None:
        try:
            with self._scope:
                await work()
        except Exception as error:
            self.error = plain(error)
        finally:
            self._ended.set()

    def cancel(self) -> None:
        """Ask the work to stop."""
        self._scope.cancel()

    async def wait(self) -> None:
        """Wait for the work to end. If it failed, `error` has the cause."""
        await self._ended.wait()

    async def aclose(self) -> None:
        """Cancel the work and wait for it, even if the caller is cancelled."""
        self.cancel()
        with anyio.CancelScope(shield=True):
            await self.wait()


@asynccontextmanager
async def in_background(work: Callable[[], Awaitable[object]], name: str) -> AsyncIterator[None]:
    """Run `work` until the block ends, and then raise its error, if it had one."""
    task = OwnedTask(work, name)
    try:
        yield
    finally:
        await task.aclose()
    if task.error is not None:
        raise task.error

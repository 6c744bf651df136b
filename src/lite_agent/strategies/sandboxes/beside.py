"""A task that lasts as long as a block."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio

from lite_agent.core.tasks import plain, spawn


@asynccontextmanager
async def beside(work: Callable[[], Awaitable[None]], name: str) -> AsyncIterator[None]:
    """Run `work` until the block ends, and then raise its error, if it had one.

    Unlike a task group, the block can be left from another task, and wraps no error in a group.
    """
    scope = anyio.CancelScope()
    done = anyio.Event()
    errors: list[BaseException] = []

    async def run() -> None:
        try:
            with scope:
                await work()
        except Exception as error:
            errors.append(plain(error))
        finally:
            done.set()

    task = spawn(run, name)
    try:
        yield
    finally:
        scope.cancel()
        with anyio.CancelScope(shield=True):
            await done.wait()
        del task
    if errors:
        raise errors[0]

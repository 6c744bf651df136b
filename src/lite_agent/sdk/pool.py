"""Doing work side by side, a few pieces at a time."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

import anyio

from lite_agent.foundation.tasks import plain

T = TypeVar("T")


async def pooled(items: Collection[T], work: Callable[[T], Awaitable[None]], at_once: int) -> None:
    """Begin the items in order. The first failure cancels the rest, and is raised as itself."""
    waiting = iter(items)
    failures: list[BaseException] = []

    async def worker() -> None:
        try:
            for item in waiting:
                await work(item)
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            failures.append(error)  # an exit that left its task would end asyncio's loop
            workers.cancel_scope.cancel()

    async with anyio.create_task_group() as workers:
        for _ in range(min(at_once, len(items))):
            workers.start_soon(worker)
    if failures:
        raise plain(BaseExceptionGroup("", failures))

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

    async def worker() -> None:
        for item in waiting:
            await work(item)

    try:
        async with anyio.create_task_group() as workers:
            for _ in range(min(at_once, len(items))):
                workers.start_soon(worker)
    except ExceptionGroup as group:
        raise plain(group) from None

"""Making the calls of a batch."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import anyio

from lite_agent.codemode.gateway.service import Call, GatewayError
from lite_agent.core.tasks import plain

T = TypeVar("T")

MAX_CALLS = 100
_AT_ONCE = 10


async def each(calls: Sequence[Call], make: Callable[[int, Call], Awaitable[T]]) -> list[T]:
    """Make the calls side by side, and give the results in the calls' order."""
    if len(calls) > MAX_CALLS:
        raise GatewayError(f"A batch has at most {MAX_CALLS} calls; none was made.", "too_large")
    results: dict[int, T] = {}
    waiting = enumerate(calls)

    async def work() -> None:
        for index, call in waiting:
            results[index] = await make(index, call)

    try:
        async with anyio.create_task_group() as tasks:
            for _ in range(min(_AT_ONCE, len(calls))):
                tasks.start_soon(work)
    except ExceptionGroup as group:
        raise plain(group) from None
    return [results[index] for index in range(len(calls))]

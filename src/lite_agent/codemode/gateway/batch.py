"""Making the calls of a batch."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from lite_agent.codemode.gateway.service import Call, GatewayError
from lite_agent.sdk.pool import pooled

T = TypeVar("T")

MAX_CALLS = 100
_AT_ONCE = 10


async def each(calls: Sequence[Call], make: Callable[[int, Call], Awaitable[T]]) -> list[T]:
    """Make the calls side by side, and give the results in the calls' order."""
    if len(calls) > MAX_CALLS:
        raise GatewayError(f"A batch has at most {MAX_CALLS} calls; none was made.", "too_large")
    results: dict[int, T] = {}

    async def one(index: int) -> None:
        results[index] = await make(index, calls[index])

    await pooled(range(len(calls)), one, _AT_ONCE)
    return [results[index] for index in range(len(calls))]

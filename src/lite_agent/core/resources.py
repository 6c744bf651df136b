"""Closing strategies."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AsyncExitStack

import anyio


async def close_all(strategies: Iterable[object]) -> None:
    """Call `aclose` on each that has one, once, last first, even if some fail or on a cancel."""
    with anyio.CancelScope(shield=True):
        async with AsyncExitStack() as stack:
            for strategy in {id(it): it for it in strategies}.values():
                if aclose := getattr(strategy, "aclose", None):
                    stack.push_async_callback(aclose)

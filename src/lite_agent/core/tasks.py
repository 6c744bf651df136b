"""The few things that asyncio and trio do differently, and anyio leaves to us."""

from __future__ import annotations

import sys
from collections.abc import Callable, Coroutine
from contextvars import copy_context
from math import inf
from typing import Any

import anyio


def spawn(function: Callable[[], Coroutine[Any, Any, None]], name: str) -> object:
    """Start a task outside the caller's cancel scopes. Keep what this returns while it runs.

    A run must survive the task that started it, and be closed from any other, which a task
    group cannot give. Its owner is the `Run`: the function may raise nothing but a cancellation.
    """
    if _on_asyncio():
        return sys.modules["asyncio"].create_task(function(), name=name)
    trio = sys.modules["trio"]
    return trio.lowlevel.spawn_system_task(function, name=name, context=copy_context())


def is_cancellation(error: BaseException) -> bool:
    """Whether this task is being cancelled, and did not just meet a stray `CancelledError`."""
    if not isinstance(error, anyio.get_cancelled_exc_class()):
        return False
    if not _on_asyncio() or anyio.current_effective_deadline() == -inf:
        return True
    return bool(sys.modules["asyncio"].current_task().cancelling())


def is_fault(error: BaseException) -> bool:
    """Whether code went wrong, as opposed to being cancelled or told to exit."""
    if isinstance(error, Exception):
        return True
    asyncio = sys.modules.get("asyncio")
    return bool(asyncio and isinstance(error, asyncio.CancelledError)) and not is_cancellation(
        error
    )


def plain(error: BaseException) -> BaseException:
    """The exception itself, or the first one in a group."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _on_asyncio() -> bool:
    return anyio.get_cancelled_exc_class().__module__.startswith("asyncio")

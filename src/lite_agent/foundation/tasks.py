"""Starting tasks and telling their errors apart, in the same way on asyncio and on trio."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import AsyncExitStack
from contextvars import copy_context
from math import inf
from typing import Any, TypeVar

import anyio
from anyio.lowlevel import current_token

T = TypeVar("T")


def spawn(function: Callable[[], Coroutine[Any, Any, None]], name: str) -> object:
    """Start a task outside the caller's cancel scopes. Keep what this returns while it runs.

    A run must survive the task that started it, and be closed from any other, which a task
    group cannot give. Its owner is the `Run`: the function may raise nothing but a cancellation.
    """
    if _on_asyncio():
        return sys.modules["asyncio"].create_task(function(), name=name)
    trio = sys.modules["trio"]
    return trio.lowlevel.spawn_system_task(function, name=name, context=copy_context())


def running_loop() -> object:
    """What stands for the event loop that runs this code; None if there is none."""
    # asyncio is asked first, since anyio may find no loop in a callback that is in no task.
    if (asyncio := sys.modules.get("asyncio")) and (loop := asyncio._get_running_loop()):
        return loop
    try:
        return current_token().native_token
    except RuntimeError:
        return None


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
    """The exception itself, or the one that matters most in a group, with notes on the others.

    An order to exit matters most, then a fault, then a cancellation.
    """
    members = members_of(error)
    cancelled = anyio.get_cancelled_exc_class()
    causes = [it for it in members if not isinstance(it, cancelled)] or members[:1]
    chosen = next((it for it in causes if not isinstance(it, Exception)), causes[0])
    for other in causes:
        mention(chosen, other)
    return chosen


def members_of(error: BaseException) -> list[BaseException]:
    """The exceptions in a group, at any depth; or the exception itself."""
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in members_of(member)]
    return [error]


def mention(error: BaseException, other: BaseException) -> None:
    """Have an exception's traceback tell of another that happened beside it."""
    if other is not error:
        import traceback

        note = "At the same time:\n" + "".join(traceback.format_exception(other)).rstrip()
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)


async def resolved(value: T | Awaitable[T]) -> T:
    """The result of a function that may be sync or async."""
    return await value if inspect.isawaitable(value) else value


async def close_all(strategies: Iterable[object]) -> None:
    """Call `aclose` on each that has one, once, last first, even if some fail or on a cancel."""
    with anyio.CancelScope(shield=True):
        async with AsyncExitStack() as stack:
            for strategy in {id(it): it for it in strategies}.values():
                if aclose := getattr(strategy, "aclose", None):
                    stack.push_async_callback(aclose)


def _on_asyncio() -> bool:
    return anyio.get_cancelled_exc_class().__module__.startswith("asyncio")

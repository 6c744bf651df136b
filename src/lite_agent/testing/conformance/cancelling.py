"""Cancels a strategy in the middle of a call, and tells whether the cancellation came out."""

from __future__ import annotations

import types
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio
from anyio.lowlevel import checkpoint

from lite_agent.testing.conformance.kit import Case, show

T = TypeVar("T")

CANCEL_HINT = "Catch `Exception`, not `BaseException`; raise a cancellation again after clean-up."
_TURNS_BEFORE_A_CANCEL = (10, 40)


@types.coroutine
def watched(
    awaitable: Awaitable[T],
    *,
    on_wait: Callable[[], object] = lambda: None,
    on_error: Callable[[object], object] = lambda error: None,
) -> Generator[Any, Any, T]:
    """Await something. Call `on_wait` each time it waits, and `on_error` if an error wakes it."""
    steps = awaitable.__await__()
    resume: Callable[[Any], Any] = steps.send
    given: Any = None
    while True:
        try:
            request = resume(given)
        except StopIteration as end:
            result: T = end.value
            return result
        on_wait()
        try:
            given = yield request
            resume = steps.send
        except BaseException as error:
            given, resume = error, steps.throw
        if isinstance(raised := getattr(given, "error", given), BaseException):  # trio boxes it
            on_error(raised)


@dataclass(frozen=True, slots=True)
class Cancel:
    """What came of cancelling. It is `too_late` if the work was over by then."""

    too_late: bool = False
    swallowed: str | None = None


async def cancel_midway(awaitable: Awaitable[object], turns: int) -> Cancel:
    """Cancel some work after so many turns of the event loop."""
    scope = anyio.CancelScope()
    outcome: str | None = None
    was_cancelled = False

    def note(error: object) -> None:
        nonlocal was_cancelled
        if scope.cancel_called and isinstance(error, anyio.get_cancelled_exc_class()):
            was_cancelled = True

    async def cancel() -> None:
        for _ in range(turns):
            await checkpoint()
        scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(cancel)
        with scope:
            try:
                outcome = f"it returned {show(await watched(awaitable, on_error=note))}"
            except Exception as error:
                outcome = f"it raised {show(error)}"
    if outcome is not None and not was_cancelled:
        return Cancel(too_late=True)
    return Cancel(swallowed=outcome)


async def check_cancel(case: Case, attempt: Callable[[int], Awaitable[Cancel]]) -> None:
    """Fail if each attempt swallows its cancellation. Once may be a tie with the work's own end."""
    for turns in _TURNS_BEFORE_A_CANCEL:
        case.step("# the same, cancelled while it waits")
        cancel = await attempt(turns)
        if cancel.too_late:
            case.not_offered("it ended before it could be cancelled")
        if cancel.swallowed is None:
            return
    case.fail("the cancellation comes out", str(cancel.swallowed))

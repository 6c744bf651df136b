"""The event loop of the model's programs."""

import asyncio
import selectors
import sys
import traceback
from collections.abc import Callable
from time import monotonic
from typing import Any

from .errors import PROGRAM, place, summary

MAX_TASKS_TOLD = 10


class Selector(selectors.DefaultSelector):
    """Where the event loop would go to sleep, it first asks the host."""

    idle: Callable[[float | None], float | None]

    def select(self, timeout: float | None = None) -> Any:
        """`idle` says how long there is still to wait."""
        return super().select(0) or ([] if timeout == 0 else super().select(self.idle(timeout)))


class Loop(asyncio.SelectorEventLoop):
    """Its timers go by the real clock, and it knows of the program's tasks that came to nothing."""

    def __init__(self, selector: Selector) -> None:
        super().__init__(selector)
        self._origins: dict[asyncio.Task[Any], tuple[str, int]] = {}

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        """Remember which line of the program made it."""
        task = super().create_task(coro, **options)
        for frame, line in traceback.walk_stack(sys._getframe()):
            if frame.f_code.co_filename.startswith(PROGRAM):
                self._origins[task] = frame.f_code.co_filename, line
                task.add_done_callback(self._settle)
                break
        return task

    def _settle(self, task: asyncio.Task[Any]) -> None:
        if not has_unseen_error(task):
            self._origins.pop(task, None)

    def take_neglected(self, current: str) -> list[str]:
        """Words for each task that is unfinished, or has failed with nobody to see it."""
        origins, self._origins, told = self._origins, {}, []
        for task, spot in origins.items():
            if has_unseen_error(task) and (error := task.exception()):
                fate = f"failed with {summary(error)[:500]}"
            elif not task.done() and not task.cancelling():
                fate = "was cancelled unfinished when the program ended"
            else:
                continue
            told.append(f"[A task that was not awaited {fate}. It is from {place(*spot, current)}]")
        return list(dict.fromkeys(told))[:MAX_TASKS_TOLD]

    def end_tasks(self) -> None:
        """Cancel every task, and give them one turn to end."""
        if tasks := asyncio.all_tasks(self):
            for task in tasks:
                task.cancel()
            self.call_soon(self.stop)
            self.run_forever()

    def time(self) -> float:
        """Not recorded."""
        return monotonic()


def has_unseen_error(task: asyncio.Task[Any]) -> bool:
    """asyncio has no public way to ask this, and tells only when the task is garbage collected."""
    return bool(getattr(task, "_log_traceback", False))

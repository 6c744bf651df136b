"""Hearing other processes while a model or a tool takes its time."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import anyio

from lite_agent.core import ConfigError, ConflictError, Context, NextRun, StopReason, StorageError


class RemoteControl:
    """Reads the log each `every` seconds, so that `Sessions.abort` takes effect at once.

    Without it, a run hears of other processes when it next writes.
    """

    def __init__(self, every: float = 0.5) -> None:
        if not (isinstance(every, int | float) and every > 0):
            raise ConfigError(f"every= is a number of seconds above 0, not {every!r}.")
        self.every = every

    async def wrap_run(self, ctx: Context[Any], call_next: NextRun) -> StopReason:
        """Listen beside the loop."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._listen, ctx)
            try:
                return await call_next()
            except Exception as error:
                failure = error  # raised outside, where no group wraps it
            finally:
                tasks.cancel_scope.cancel()
        raise failure

    async def _listen(self, ctx: Context[Any]) -> None:
        with suppress(ConflictError):  # the run has been replaced, and its next write says so
            while True:
                await anyio.sleep(self.every)
                with suppress(StorageError):  # the storage may be back by the next write
                    await ctx.refresh()

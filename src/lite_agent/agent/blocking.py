"""An event loop for callers that have none.

The loop outlives each call, so connections and pools that were opened on it stay usable.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
from anyio.lowlevel import current_token

from lite_agent.core import LiteAgentError

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

T = TypeVar("T")


class LoopThread:
    """A daemon thread with an asyncio loop. It starts on first use, and ends with this object."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._pid = 0

    def stop(self) -> None:
        """End the thread. The next call starts another."""
        if self._loop is not None:
            self._stopper()

    def call(self, function: Callable[[], Awaitable[T]]) -> T:
        """Run a coroutine function. On Ctrl-C it is cancelled, and its clean-up is waited for."""
        import asyncio
        from concurrent.futures import Future

        with suppress(anyio.NoEventLoopError):
            current_token()
            raise LiteAgentError(
                "send_sync would block the event loop that runs here: use `await agent.send(...)`."
            )
        loop = self._running_loop()
        outcome: Future[T] = Future()
        scopes: list[anyio.CancelScope] = []

        async def main() -> None:
            try:
                with anyio.CancelScope() as scope:
                    scopes.append(scope)
                    outcome.set_result(await function())
            except BaseException as error:
                outcome.set_exception(error)

        task = asyncio.run_coroutine_threadsafe(main(), loop)
        try:
            task.result()
        except BaseException:
            loop.call_soon_threadsafe(loop.call_soon, lambda: scopes[0].cancel())
            task.result()
            raise
        return outcome.result()

    def _running_loop(self) -> asyncio.AbstractEventLoop:
        import asyncio
        from concurrent.futures import Future

        with self._lock:
            # A forked child has the object but not the thread.
            if self._loop is None or self._pid != os.getpid() or not self._stopper.alive:
                started: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = Future()
                serve = _serve(started)
                threading.Thread(target=asyncio.run, args=[serve], daemon=True).start()
                (self._loop, stopped), self._pid = started.result(), os.getpid()
                self._stopper: Any = weakref.finalize(
                    self, self._loop.call_soon_threadsafe, stopped.set
                )
                self._stopper.atexit = False
            return self._loop


async def _serve(started: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]]) -> None:
    import asyncio

    stopped = asyncio.Event()
    started.set_result((asyncio.get_running_loop(), stopped))
    await stopped.wait()

"""An event loop for callers that have none.

There is one loop for all callers, in a daemon thread. It outlives each call, so connections and
background work that belong to it go on, and serve the next call from any thread.

A call's own tasks run on the caller's thread all the same, since objects such as a SQLite
connection work only there. The loop hands each of their steps to the caller and waits until it is
done, so that only one thread at a time acts for the loop. Once the caller has left, the loop
takes the steps itself.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
from anyio.lowlevel import current_token

from lite_agent.core import LiteAgentError

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

T = TypeVar("T")

_caller: ContextVar[_Caller] = ContextVar("the thread that waits for this task")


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
        from concurrent.futures import Future

        with suppress(anyio.NoEventLoopError):
            current_token()
            raise LiteAgentError(
                "send_sync would block the event loop that runs here: use `await agent.send(...)`."
            )
        outcome: Future[T] = Future()

        async def main() -> None:
            try:
                outcome.set_result(await function())
            except BaseException as error:
                outcome.set_exception(error)
                if isinstance(error, anyio.get_cancelled_exc_class()):
                    raise

        _Caller(self._running_loop()).run(main)
        return outcome.result()

    def _running_loop(self) -> asyncio.AbstractEventLoop:
        from concurrent.futures import Future

        with self._lock:
            # A forked child has the object but not the thread.
            if self._loop is None or self._pid != os.getpid() or not self._stopper.alive:
                started: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = Future()
                threading.Thread(target=_serve, args=[started], daemon=True).start()
                (self._loop, stopped), self._pid = started.result(), os.getpid()
                self._stopper: Any = weakref.finalize(
                    self, self._loop.call_soon_threadsafe, stopped.set
                )
                self._stopper.atexit = False
            return self._loop


class _Caller:
    """A thread that waits for a task, and meanwhile takes its steps and those of its children."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._step: Callable[[], object] | None = None
        self._wake_caller: SimpleQueue[None] = SimpleQueue()
        self._wake_loop: SimpleQueue[Exception | None] = SimpleQueue()
        self._scope: anyio.CancelScope | None = None
        self._interruption: BaseException | None = None
        self._finished = False
        self.has_left = False

    def run(self, function: Callable[[], Awaitable[None]]) -> None:
        """Return when the function has. A first interruption cancels it, and is raised then."""
        import asyncio

        context = copy_context()
        context.run(_caller.set, self)
        try:
            with _acting_for(self.loop), _on_ctrl_c(lambda: self._interrupt(KeyboardInterrupt())):
                context.run(asyncio.run_coroutine_threadsafe, self._main(function), self.loop)
                while not self._finished:
                    try:
                        self._take_steps()
                    except BaseException as error:  # from a signal's handler, or a task's exit
                        self._interrupt(error)
        finally:
            self.has_left = True
            self._wake_loop.put(None)
        if self._interruption is not None:
            raise self._interruption

    def hand_over(self, step: Callable[[], object]) -> None:
        """In the loop's thread: have the caller take a step, and wait for that."""
        self._step = step
        self._wake_caller.put(None)
        error = None if self.has_left else self._wake_loop.get()
        if self._step is not None:  # the caller has left without it
            self._step = None
            step()
        if error is not None:
            raise error

    async def _main(self, function: Callable[[], Awaitable[None]]) -> None:
        try:
            with anyio.CancelScope() as self._scope:
                if self._interruption is None:
                    await function()
        finally:
            self._finished = True

    def _take_steps(self) -> None:
        while not self._finished:
            if self._step is None:
                self._wake_caller.get()
                continue
            step, self._step, failure = self._step, None, None
            try:
                step()
            except Exception as error:  # of a plain callback, which the loop reports
                failure = error
            finally:
                self._wake_loop.put(failure)

    def _interrupt(self, error: BaseException) -> None:
        if self._interruption is not None:
            raise error
        self._interruption = error
        self.loop.call_soon_threadsafe(self._cancel)

    def _cancel(self) -> None:
        if self._scope is not None:
            self._scope.cancel()


@contextmanager
def _acting_for(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Set this thread up as the loop's own thread is."""
    import asyncio

    hooks, thread = sys.get_asyncgen_hooks(), threading.current_thread()
    was_daemon = thread.daemon
    try:
        # New threads inherit this. anyio's live as long as the loop, and would hold up the exit.
        vars(thread)["_daemonic"] = True
        sys.set_asyncgen_hooks(*vars(loop)["asyncgen_hooks"])
        asyncio._set_running_loop(loop)
        yield
    finally:
        asyncio._set_running_loop(None)
        sys.set_asyncgen_hooks(*hooks)
        vars(thread)["_daemonic"] = was_daemon


@contextmanager
def _on_ctrl_c(handler: Callable[[], None]) -> Iterator[None]:
    """Python's own handler would raise in the middle of a step. The program's own one stays."""
    default = signal.default_int_handler
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not default:
        yield
        return

    def ours(*_: object) -> None:
        handler()

    try:
        signal.signal(signal.SIGINT, ours)
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is ours:
            signal.signal(signal.SIGINT, default)


def _schedule(
    loop: asyncio.AbstractEventLoop,
    call_soon: Callable[..., asyncio.Handle],
    callback: Callable[..., object],
    *args: object,
    context: Context | None = None,
) -> asyncio.Handle:
    """`call_soon`, for the thread that the context names."""
    context = copy_context() if context is None else context
    caller = context.get(_caller)
    # A step can reach another agent's loop, if only by collecting that agent as garbage.
    if caller is None or caller.has_left or caller.loop is not loop:
        return call_soon(callback, *args, context=context)
    return call_soon(caller.hand_over, partial(context.run, callback, *args), context=Context())


def _serve(started: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]]) -> None:
    import asyncio

    async def main() -> None:
        loop: Any = asyncio.get_running_loop()
        loop.call_soon = partial(_schedule, loop, loop.call_soon)
        loop.call_soon_threadsafe = partial(_schedule, loop, loop.call_soon_threadsafe)
        loop.asyncgen_hooks = sys.get_asyncgen_hooks()
        stopped = asyncio.Event()
        started.set_result((loop, stopped))
        await stopped.wait()

    # Debug mode and uvloop would both refuse a step that is taken in another thread.
    factory = getattr(asyncio, "ProactorEventLoop", asyncio.SelectorEventLoop)
    with asyncio.Runner(debug=False, loop_factory=factory) as runner:
        runner.run(main())

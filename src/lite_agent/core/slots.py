"""How many tools run at once.

A slot is held only while a tool's own code runs: not in the layers, and not while it waits for
calls of its own. So no holder ever waits for another, in this run or in a subagent's.
"""

from __future__ import annotations

from collections import deque

import anyio

from lite_agent.core.frame import Frame


class Slots:
    """A run's slots. A sequential tool takes them all."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._slots = _Semaphore(capacity)
        self._line = _Semaphore(capacity)
        self._in_line: set[str] = set()

    async def line_up(self, call_id: str) -> None:
        """Wait until a call of the model's may set out, so that calls start in their order."""
        await self._line.acquire(1)
        self._in_line.add(call_id)

    def leave_line(self, call_id: str) -> None:
        """Let the next call set out."""
        if call_id in self._in_line:
            self._in_line.remove(call_id)
            self._line.release(1)

    async def acquire(self, frame: Frame) -> None:
        """Wait until a call's tool may run."""
        weight = self._capacity if frame.tool.traits.sequential else 1
        await self._slots.acquire(weight)
        self._slots.release(frame.slots_held)
        frame.slots_held = weight

    def release(self, frame: Frame) -> None:
        """Give back what a call holds, if anything."""
        self._slots.release(frame.slots_held)
        frame.slots_held = 0
        self.leave_line(frame.record.call.id)


class _Semaphore:
    """Its holders have weights, and its waiters are served in order."""

    def __init__(self, capacity: int) -> None:
        self._free = capacity
        self._waiters: deque[tuple[int, anyio.Event]] = deque()

    async def acquire(self, weight: int) -> None:
        if self._free >= weight and not self._waiters:
            self._free -= weight
            return
        waiter = weight, anyio.Event()
        self._waiters.append(waiter)
        try:
            await waiter[1].wait()
        except BaseException:
            granted = waiter[1].is_set()
            if not granted:
                self._waiters.remove(waiter)
            self.release(weight if granted else 0)
            raise

    def release(self, weight: int) -> None:
        self._free += weight
        while self._waiters and self._waiters[0][0] <= self._free:
            wanted, granted = self._waiters.popleft()
            self._free -= wanted
            granted.set()

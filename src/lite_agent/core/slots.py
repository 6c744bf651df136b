"""How many tools run at once.

A slot is held only while a tool's own code runs: not in the layers, and not while it waits for
calls of its own. So no holder ever waits for another, in this run or in a subagent's.
"""

from __future__ import annotations

from lite_agent.core.frame import Frame
from lite_agent.core.semaphore import Semaphore


class Slots:
    """A run's slots. A sequential tool takes them all."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._slots = Semaphore(capacity)
        self._line = Semaphore(capacity)
        self._in_line: set[str] = set()

    async def line_up(self, call_id: str) -> None:
        """Wait until a call of the model's may set out, so that calls start in their order."""
        await self._line.acquire()
        self._in_line.add(call_id)

    def leave_line(self, call_id: str) -> None:
        """Let the next call set out."""
        if call_id in self._in_line:
            self._in_line.remove(call_id)
            self._line.release()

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

"""How many tools run at once. A sequential tool takes every slot; waiters are served in order."""

from __future__ import annotations

from collections import deque

import anyio


class Slots:
    """A semaphore whose holders have weights."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._free = capacity
        self._waiters: deque[tuple[int, anyio.Event]] = deque()

    async def acquire(self, weight: int) -> None:
        """Wait for so many slots."""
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

    def take(self, weight: int) -> None:
        """Take slots without waiting, as a parent does from its last child."""
        self._free -= weight

    def release(self, weight: int) -> None:
        """Give slots back."""
        self._free += weight
        while self._waiters and self._waiters[0][0] <= self._free:
            wanted, granted = self._waiters.popleft()
            self._free -= wanted
            granted.set()

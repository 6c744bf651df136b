"""A semaphore that costs next to nothing when nobody has to wait, which anyio's does not."""

from __future__ import annotations

from collections import deque

import anyio


class Semaphore:
    """Its holders have weights, and its waiters are served in order."""

    def __init__(self, capacity: int = 1) -> None:
        self._free = capacity
        self._waiters: deque[tuple[int, anyio.Event]] = deque()

    async def acquire(self, weight: int = 1) -> None:
        """Wait for room. If there is some, this does not yield."""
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

    def release(self, weight: int = 1) -> None:
        """Give room back."""
        self._free += weight
        while self._waiters and self._waiters[0][0] <= self._free:
            wanted, granted = self._waiters.popleft()
            self._free -= wanted
            granted.set()

    async def __aenter__(self) -> None:
        await self.acquire()

    async def __aexit__(self, *exception: object) -> None:
        self.release()

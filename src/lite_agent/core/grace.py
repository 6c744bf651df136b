"""Work that a cancel must not tear, but that must not hang a cancelled run for ever either."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import anyio

GRACE_SECONDS = 5.0


class Grace:
    """Shields blocks from cancellation. Once the run is aborted, each has `GRACE_SECONDS`."""

    def __init__(self) -> None:
        self._scopes: set[anyio.CancelScope] = set()
        self._hurried = False

    @contextmanager
    def shield(self) -> Iterator[None]:
        """Run a block to its end, or raise `TimeoutError` when its time is up."""
        with anyio.CancelScope(shield=True) as scope:
            if self._hurried:
                scope.deadline = anyio.current_time() + GRACE_SECONDS
            self._scopes.add(scope)
            try:
                yield
            finally:
                self._scopes.discard(scope)
        if scope.cancelled_caught:
            raise TimeoutError(f"no answer within {GRACE_SECONDS:g} s of the abort")

    def hurry(self) -> None:
        """Start the clock."""
        if not self._hurried:
            self._hurried = True
            for scope in self._scopes:
                scope.deadline = anyio.current_time() + GRACE_SECONDS

"""Work that a cancel must not tear, but that must not hang a cancelled run for ever either."""

from __future__ import annotations

from typing import Any

import anyio

GRACE_SECONDS = 5.0


class Shield:
    """Shields blocks from cancellation. Once the run is aborted, each has `GRACE_SECONDS`."""

    def __init__(self) -> None:
        self._scopes: set[anyio.CancelScope] = set()
        self._has_deadline = False

    def block(self) -> _Block:
        """Run a block to its end, or raise `TimeoutError` when its time is up."""
        scope = anyio.CancelScope(shield=True)
        if self._has_deadline:
            scope.deadline = anyio.current_time() + GRACE_SECONDS
        return _Block(scope, self._scopes)

    def set_deadline(self) -> None:
        """From now on, give each block `GRACE_SECONDS`."""
        if not self._has_deadline:
            self._has_deadline = True
            for scope in self._scopes:
                scope.deadline = anyio.current_time() + GRACE_SECONDS


class _Block:
    """A class and not a generator, as every write of the log passes through one."""

    def __init__(self, scope: anyio.CancelScope, scopes: set[anyio.CancelScope]) -> None:
        self._scope, self._scopes = scope, scopes

    def __enter__(self) -> None:
        self._scopes.add(self._scope.__enter__())

    def __exit__(self, *exception: Any) -> None:
        self._scopes.discard(self._scope)
        self._scope.__exit__(*exception)
        if self._scope.cancelled_caught:
            raise TimeoutError(f"no answer within {GRACE_SECONDS:g} s of the abort")

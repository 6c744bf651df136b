"""Keeping a session to one holder at a time, by whatever means its checkpointer has."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import cast

import anyio

from lite_agent.core.errors import SessionBusyError
from lite_agent.core.log.store import storage_errors
from lite_agent.core.protocols import Checkpointer, LeasesSessions, LocksSessions
from lite_agent.foundation.abilities import offers
from lite_agent.foundation.jsonform import random_id
from lite_agent.foundation.tasks import plain

_OnLost = Callable[[SessionBusyError], None]
_RELEASE_SECONDS = 5.0


@asynccontextmanager
async def session_lock(
    checkpointer: Checkpointer | None, session_id: str, on_lost: _OnLost
) -> AsyncIterator[bool]:
    """Hold a session, or raise `SessionBusyError`. Gives False if the backend cannot tell."""
    if offers(checkpointer, "lock"):
        stack = AsyncExitStack()
        with storage_errors("lock", session_id):
            await stack.enter_async_context(cast(LocksSessions, checkpointer).lock(session_id))
        try:
            yield True
        finally:
            with suppress(Exception):  # such a lock dies with its connection; the work stands
                await stack.aclose()
    elif offers(checkpointer, "lease", "release") and hasattr(checkpointer, "lease_seconds"):
        async with _leased(cast(LeasesSessions, checkpointer), session_id, on_lost):
            yield True
    else:
        yield False


@asynccontextmanager
async def _leased(
    backend: LeasesSessions, session_id: str, on_lost: _OnLost
) -> AsyncIterator[None]:
    holder, failure = random_id(), None
    try:
        with storage_errors("lease", session_id):
            if not await backend.lease(session_id, holder):
                raise SessionBusyError(f"Another run has the lease on session {session_id!r}.")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_renew, backend, session_id, holder, on_lost)
            yield
            tasks.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        failure = plain(group)
    finally:
        # A lease that cannot be given back lapses.
        with anyio.move_on_after(_RELEASE_SECONDS, shield=True), suppress(Exception):
            await backend.release(session_id, holder)
    if failure is not None:
        raise failure


async def _renew(backend: LeasesSessions, session_id: str, holder: str, on_lost: _OnLost) -> None:
    """A renewal that fails is tried again: should another take over, the next write is fenced."""
    while True:
        await anyio.sleep(backend.lease_seconds / 3)
        with suppress(Exception), anyio.move_on_after(backend.lease_seconds):
            if not await backend.lease(session_id, holder):
                on_lost(SessionBusyError(f"This run lost its lease on session {session_id!r}."))
                return

"""PostgreSQL's advisory locks, any number of them on one connection.

The server frees them when the connection ends, and so when its process dies. It would grant a
connection the same lock twice, so those that are held are also remembered here.
"""

from __future__ import annotations

import selectors
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

from lite_agent.strategies import forks

if TYPE_CHECKING:
    import psycopg

Connection: TypeAlias = "psycopg.Connection[tuple[Any, ...]]"

# The server is to notice within half a minute that a holder's machine has gone, and is never to
# end the connection for being idle. The oid keeps tables in different schemas apart.
_PREPARE = """
SELECT 'lite_agent_sessions'::regclass::oid::bigint, count(set_config(name, wanted, false))
FROM pg_settings JOIN (VALUES
    ('tcp_keepalives_idle', '10'), ('tcp_keepalives_interval', '5'),
    ('tcp_keepalives_count', '3'), ('idle_session_timeout', '0')
) AS settings (name, wanted) USING (name)
"""
_TAKE = "SELECT pg_try_advisory_lock(%s::bigint)"
_GIVE = "SELECT pg_advisory_unlock(%s::bigint)"


def is_alive(db: Connection) -> bool:
    """Whether an idle connection still stands. A server that ends one says so, or hangs up."""
    if db.closed:
        return False
    # `select` takes no descriptor over 1,023, and Windows has no `poll`.
    with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
        selector.register(db.fileno(), selectors.EVENT_READ)
        return not selector.select(0)


class AdvisoryLocks:
    """The locks of one checkpointer. Each is named by a signed 64-bit number."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._mutex = threading.Lock()
        self._held: set[int] = set()
        self._db: Connection | None = None
        self._namespace = 0
        self._closing = False

    def take(self, key: int) -> bool:
        """Take a lock, if it is free."""
        with self._mutex:
            self._closing = False
            if key in self._held or not self._ask(self._connected(), _TAKE, key):
                return False
            self._held.add(key)
            return True

    def give(self, key: int) -> None:
        """Let go of a lock. If the server cannot be told, hanging up does it."""
        with self._mutex:
            self._held.discard(key)
            if self._db is not None:
                with suppress(Exception):
                    self._ask(self._db, _GIVE, key)
            self._close_if_due()

    def restore(self) -> None:
        """Take again the locks that a lost connection had.

        If another run has taken one meanwhile, that run's first write fences this one's.
        """
        if self._held and self._mutex.acquire(blocking=False):
            try:
                with suppress(Exception):
                    self._connected()
            finally:
                self._mutex.release()

    def close(self) -> None:
        """Hang up, once the last lock is given back."""
        with self._mutex:
            self._closing = True
            self._close_if_due()

    def before_fork(self) -> None:
        """The parent keeps its locks."""

    def after_fork(self) -> None:
        """The child lets go of the socket without a word to the server."""
        if self._db is not None and not self._db.closed:
            forks.disown(self._db.fileno())
        self._disconnect()
        self._mutex, self._held = threading.Lock(), set()

    def _connected(self) -> Connection:
        if self._db is not None and is_alive(self._db):
            return self._db
        self._disconnect()
        forks.watch(self)
        self._db = db = self._connect()
        self._closer = weakref.finalize(self, db.close)
        try:
            [(table, _)] = db.execute(_PREPARE)
        except BaseException:
            self._disconnect()
            raise
        self._namespace = table
        for key in self._held:
            self._ask(db, _TAKE, key)
        return db

    def _ask(self, db: Connection, query: str, key: int) -> bool:
        try:
            [(answer,)] = db.execute(query, [key ^ self._namespace])
        except BaseException:
            self._disconnect()  # what the connection holds is no longer known
            raise
        return bool(answer)

    def _close_if_due(self) -> None:
        if self._closing and not self._held:
            self._disconnect()

    def _disconnect(self) -> None:
        if self._db is not None:
            self._db = None
            self._closer()

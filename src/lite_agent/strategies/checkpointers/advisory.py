"""PostgreSQL's advisory locks, any number of them on one connection.

Invariants:
- The server frees the locks when the connection ends, and so when its process dies.
- While the connection has a lock, it is in a transaction. So a pooler keeps it on one session of
  the server, and ends that session with it. The transaction has no snapshot, so vacuum goes on.
- While a lock is wanted, a thread watches the connection, and takes again what was lost with it.
  If another run was quicker, that run's first write fences this one's.
"""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from lite_agent.strategies import forks
from lite_agent.strategies.checkpointers.patience import Patience
from lite_agent.strategies.checkpointers.postgres_connection import (
    Connection,
    is_alive,
    is_readable,
    require_time,
)

_WATCH_SECONDS = 0.1
_PING_SECONDS = 1.0
_HEAD_START_SECONDS = _WATCH_SECONDS  # a holder may be between two tries
_TURN_SECONDS = 0.25  # after this, a release is left to the watcher

# The server is to notice within half a minute that a holder's machine has gone, and is never to
# end the transaction for its age. The oid keeps tables in different schemas apart.
_PREPARE = """
SELECT 'lite_agent_sessions'::regclass::oid::bigint,
    string_agg('SET LOCAL ' || name || ' = ' || wanted, '; ')
FROM pg_settings JOIN (VALUES
    ('tcp_keepalives_idle', '10'), ('tcp_keepalives_interval', '5'), ('tcp_keepalives_count', '3'),
    ('tcp_user_timeout', '25000'),
    ('idle_in_transaction_session_timeout', '0'), ('transaction_timeout', '0')
) AS settings (name, wanted) USING (name)
"""


class AdvisoryLocks:
    """The locks of one checkpointer. Each is named by a signed 64-bit number."""

    def __init__(self, connect: Callable[[], Connection], patience: Patience) -> None:
        self._connect = connect
        self._patience = patience
        self._mutex = threading.Lock()  # of the connection
        self._wanted: set[int] = set()  # by this process's runs
        self._granted: set[int] = set()  # to the connection, which would get the same one twice
        self._db: Connection | None = None
        self._namespace = 0
        self._begin = ""
        self._asked_at = 0.0
        self._watched = False
        self._closing = False

    def take(self, key: int) -> bool:
        """Take a lock, if it is free."""
        while not self._mutex.acquire(timeout=_WATCH_SECONDS):
            require_time(self._patience)
        with self._turn():
            self._closing = False
            if key in self._wanted:
                return False
            if self._db is None or not is_alive(self._db):
                self._connect_behind_holders()
            if key not in self._granted and not self._try(key):
                return False
            self._wanted.add(key)
            if not self._watched:
                threading.Thread(target=self._watch, name="lite-agent locks", daemon=True).start()
                self._watched = True
            return True

    def give(self, key: int) -> None:
        """Let go of a lock. If the server cannot be told, hanging up does it."""
        self._wanted.discard(key)
        self._settle_soon()

    def close(self) -> None:
        """Hang up, once the last lock is given back."""
        self._closing = True
        self._settle_soon()

    def before_fork(self) -> None:
        """The parent keeps its locks."""

    def after_fork(self) -> None:
        """The child lets go of the socket without a word to the server."""
        if self._db is not None and not self._db.closed:
            forks.disown(self._db.fileno())
        self._disconnect()
        self._mutex, self._wanted, self._watched = threading.Lock(), set(), False

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Use the connection, once the mutex is acquired."""
        try:
            yield
        except BaseException:
            self._disconnect()  # what the connection holds is no longer known
            raise
        finally:
            if self._closing and not self._wanted:
                self._disconnect()
            self._mutex.release()

    def _connect_behind_holders(self) -> None:
        """All connections may have been cut just now. Let the runs that had locks be first."""
        began = time.monotonic()
        self._disconnect()
        self._open()
        head_start = _HEAD_START_SECONDS + min(2 * (time.monotonic() - began), _PING_SECONDS)
        self._settle()
        time.sleep(head_start)
        self._patience.answered()

    def _settle_soon(self) -> None:
        if self._mutex.acquire(timeout=_TURN_SECONDS):
            self._patience.restart()
            with suppress(Exception), self._turn():
                self._release_unwanted()

    def _watch(self) -> None:
        while True:
            self._wait_for_news()
            self._mutex.acquire()
            self._patience.restart()
            with suppress(Exception), self._turn():
                self._settle()
                if not self._wanted and not self._granted:
                    self._watched = False
                    return
                if time.monotonic() - self._asked_at > _PING_SECONDS:
                    self._ask("SELECT true")  # finds a silent loss, and shows proxies a live client

    def _wait_for_news(self) -> None:
        try:
            assert self._db is not None
            is_readable(self._db.fileno(), _WATCH_SECONDS)
        except Exception:  # there is no connection, or another thread has just closed it
            time.sleep(_WATCH_SECONDS)

    def _settle(self) -> None:
        """Make the locks that are granted those that are wanted, as far as they are free."""
        self._release_unwanted()
        for key in self._wanted - self._granted:
            self._try(key)

    def _release_unwanted(self) -> None:
        if self._db is not None and not is_alive(self._db):
            self._disconnect()
        for key in self._granted - self._wanted:
            self._granted.remove(key)
            end = "" if self._granted else "; COMMIT"
            self._ask(f"SELECT pg_advisory_unlock({key ^ self._namespace}){end}")

    def _try(self, key: int) -> bool:
        if self._db is None:
            self._open()
        begin = "" if self._granted else self._begin
        if self._ask(f"{begin}SELECT pg_try_advisory_lock({key ^ self._namespace})"):
            self._granted.add(key)
        elif not self._granted:
            self._ask("COMMIT")
        return key in self._granted

    def _ask(self, statements: str) -> bool:
        """Whether one of them selects true. A statement with parameters would keep a snapshot."""
        assert self._db is not None
        self._asked_at = time.monotonic()
        cursor = self._db.execute(statements, prepare=False)
        while cursor.description is None:
            if not cursor.nextset():
                return False
        return cursor.fetchone() == (True,)

    def _open(self) -> None:
        forks.watch(self)
        db = self._connect()
        self._closer = weakref.finalize(self, db.close)
        self._db = db
        [(self._namespace, settings)] = db.execute(_PREPARE)
        self._begin = f"BEGIN ISOLATION LEVEL READ COMMITTED; {settings}; "

    def _disconnect(self) -> None:
        self._granted = set()
        if self._db is not None:
            self._db = None
            self._closer()

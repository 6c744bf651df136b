"""Connections to PostgreSQL that have the tables, and never wait for ever.

Behind a pooler in transaction mode, each statement may reach another session of the server. So
nothing may depend on a setting or a prepared statement that outlasts a transaction.
"""

from __future__ import annotations

import math
import os
import selectors
from collections.abc import Generator
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

from lite_agent.core import ConfigError
from lite_agent.strategies.checkpointers.contract import check_layout
from lite_agent.strategies.checkpointers.patience import Patience

if TYPE_CHECKING:
    import psycopg

Connection: TypeAlias = "psycopg.Connection[tuple[Any, ...]]"

VERSION = 1

_TCP_TIMEOUT_MS = 30_000
_CONNECT_SECONDS = 10
_SHARE_OF_A_CALL = 0.6  # of `tcp_user_timeout`; the rest is for the failed run to end in
_EXECUTIONS_BEFORE_PREPARING = 5
_NETWORK = {
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": str(_TCP_TIMEOUT_MS),
    "fallback_application_name": "lite-agent",
}

# Ids are found by their digest, since an index takes no key over 2,700 bytes.
_SCHEMA = f"""
CREATE TABLE lite_agent_layout (version integer NOT NULL);
INSERT INTO lite_agent_layout VALUES ({VERSION});
CREATE TABLE lite_agent_sessions (
    key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, digest bytea NOT NULL UNIQUE,
    id bytea NOT NULL, head bigint NOT NULL, updated_at timestamptz NOT NULL
);
CREATE TABLE lite_agent_entries (
    session bigint NOT NULL REFERENCES lite_agent_sessions ON DELETE CASCADE,
    n bigint NOT NULL, entries bytea NOT NULL, PRIMARY KEY (session, n)
);
"""
_HAS_SCHEMA = """
SELECT 1 FROM pg_class
WHERE relname = 'lite_agent_layout' AND relnamespace IN (
    SELECT oid FROM pg_namespace WHERE nspname = current_schema()
)
"""
# The number is "lite" in ASCII. Locks with two keys never collide with sessions', which have one.
_SETUP_LOCK = "SELECT pg_advisory_xact_lock(1818850405, 1)"


def default_patience() -> Patience:
    """The wait that holds until `connect` has read the URL."""
    return Patience(_TCP_TIMEOUT_MS / 1000 * _SHARE_OF_A_CALL)


def connect(url: str, patience: Patience) -> Connection:
    """Open a connection whose statements fail when `patience` has run out."""
    import psycopg
    from psycopg.conninfo import conninfo_to_dict, make_conninfo

    timeout = {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", str(_CONNECT_SECONDS))}
    try:
        settings: dict[str, Any] = _NETWORK | timeout | conninfo_to_dict(url)
    except psycopg.ProgrammingError:  # its message quotes the URL
        raise ConfigError(
            "The URL of the PostgresCheckpointer cannot be read. Write it as "
            "postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with special characters %-escaped."
        ) from None
    milliseconds = int(settings["tcp_user_timeout"]) or _TCP_TIMEOUT_MS
    patience.seconds = milliseconds / 1000 * _SHARE_OF_A_CALL
    left = math.ceil(require_time(patience))
    settings["connect_timeout"] = min(int(settings["connect_timeout"]) or left, left)
    db: Connection = _connection_class().connect(
        make_conninfo("", **settings), autocommit=True, prepare_threshold=None
    )
    vars(db)["patience"] = patience
    try:
        _tune(db, milliseconds)
        _require_tables(db)
    except BaseException:
        db.close()
        raise
    return db


def require_time(patience: Patience) -> float:
    """The seconds that this thread's call has left, or `TimeoutError`."""
    if left := patience.left():
        return left
    raise TimeoutError(
        "the server does not answer. It may be stalled or out of reach, another client may have "
        "the tables locked, or a pooler may have no connection free"
    )


def execute(db: Connection, query: str, values: Any) -> psycopg.Cursor[tuple[Any, ...]]:
    """Run a statement as a transaction of its own, whatever the server's default isolation is."""
    from psycopg.errors import SerializationFailure

    while True:
        try:
            return db.execute(query, values, binary=True)
        except SerializationFailure:  # it lost a race, and changed nothing
            continue


def is_alive(db: Connection) -> bool:
    """Whether an idle connection still stands. A server that ends one says so, or hangs up."""
    return not db.closed and not is_readable(db.fileno(), 0)


def is_readable(descriptor: int, wait: float) -> bool:
    """Whether a socket has news within `wait` seconds."""
    # `select` takes no descriptor over 1,023, and Windows has no `poll`.
    with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
        selector.register(descriptor, selectors.EVENT_READ)
        return bool(selector.select(wait))


@cache
def _connection_class() -> Any:
    """TCP's own timeout misses a server, or a proxy, that takes bytes and never answers."""
    import psycopg

    class TimedConnection(psycopg.Connection[tuple[Any, ...]]):
        patience: Patience

        def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
            try:
                return super().wait(_timed(gen, self.patience), *args, **options)
            except TimeoutError:
                self.close()  # an answer that comes late must not be taken for the next
                raise

    return TimedConnection


def _timed(steps: Generator[Any, Any, Any], patience: Patience) -> Generator[Any, Any, Any]:
    """psycopg resumes an exchange with what the socket is ready for, or else every 0.1 s."""
    try:
        wanted = next(steps)
        while True:
            if ready := (yield wanted):
                patience.answered()
            else:
                require_time(patience)
            wanted = steps.send(ready)
    except StopIteration as end:
        return end.value


def _tune(db: Connection, milliseconds: int) -> None:
    """Save the server work, if the session is this connection's own. A pooler makes up a pid."""
    [(pid,)] = db.execute("SELECT pg_backend_pid()")
    if pid == db.info.backend_pid:
        db.prepare_threshold = _EXECUTIONS_BEFORE_PREPARING
        db.execute(
            "SET default_transaction_isolation = 'read committed'; "
            f"SET lock_timeout = {milliseconds}"
        )


def _require_tables(db: Connection) -> None:
    if not db.execute(_HAS_SCHEMA).rowcount:
        db.execute("BEGIN ISOLATION LEVEL READ COMMITTED")  # to see what a rival has just made
        db.execute(_SETUP_LOCK)
        if not db.execute(_HAS_SCHEMA).rowcount:
            db.execute(_SCHEMA)
        db.execute("COMMIT")
    [(version,)] = db.execute("SELECT max(version) FROM lite_agent_layout")
    check_layout(f"The PostgreSQL database {db.info.dbname!r}", version, VERSION)

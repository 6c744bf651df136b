"""What the backends have in common: the size of a page, ids as bytes, and the words of errors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from lite_agent.core import ConflictError, LiteAgentError, SessionBusyError, StorageError
from lite_agent.foundation.recovery_hint import how_to_recover

PAGE_ENTRIES = 1000
PAGE_BYTES = 4 * 2**20
"""A page ends with the entry that reaches either size."""

WAIT_SECONDS = 30.0
"""How long a write waits for another to end."""


def id_bytes(session_id: str) -> bytes:
    """Any string as bytes. No two collide, and a prefix stays a prefix."""
    return session_id.encode(errors="surrogatepass")


def id_text(stored: bytes) -> str:
    """The reverse of `id_bytes`."""
    return stored.decode(errors="surrogatepass")


def id_range(prefix: str) -> tuple[bytes, bytes]:
    """The bounds of the ids that start with a prefix. None has the byte FF."""
    return id_bytes(prefix), id_bytes(prefix) + b"\xff"


def id_digest(session_id: str) -> bytes:
    """32 bytes that stand for an id of any length."""
    from hashlib import sha256

    return sha256(id_bytes(session_id)).digest()


def page_of(
    session_id: str, rows: Iterable[tuple[int, bytes | None]], after: int, head: int
) -> list[bytes]:
    """The first page of numbered entries. It ends before damage, and the next page is the error."""
    page: list[bytes] = []
    size = 0
    try:
        for number, entry in rows:
            if number != after + len(page) + 1 or not isinstance(entry, bytes):
                break
            page.append(entry)
            size += len(entry)
            if len(page) == PAGE_ENTRIES or size >= PAGE_BYTES:
                break
    except DamageError:
        if not page:
            raise
    if not page and after < head:
        raise damaged(session_id, after + 1, "it is missing, or is not bytes")
    return page


def conflict(session_id: str, head: int, expected_head: int) -> ConflictError:
    """The error for a head that has moved."""
    return ConflictError(
        f"Session {session_id!r} is at entry {head}, not {expected_head}. Nothing was written."
    )


def busy(session_id: str) -> SessionBusyError:
    """The error for a session that is held."""
    return SessionBusyError(f"Session {session_id!r} has a live run. Wait for its end.")


class DamageError(StorageError):
    """The storage works, and what it has of an entry is wrong."""

    last_sound_page: Sequence[bytes] = ()
    """What the failed read found first, if the numbers after that cannot be trusted."""


def damaged(session_id: str, number: int, why: str) -> DamageError:
    """The error for an entry that cannot be read."""
    place = f"Entry {number} of session {session_id!r}"
    return DamageError(
        f"{place} is damaged: {why}. Nothing was changed. {how_to_recover(session_id)}"
    )


def check_layout(place: str, version: object, known: int) -> None:
    """Refuse a layout that this release does not know."""
    if not isinstance(version, int):
        raise StorageError(f"{place} is damaged: its layout version, {version!r}, is no number.")
    if version != known:
        raise StorageError(
            f"{place} has layout version {version!r}, and this release of lite-agent reads "
            f"version {known}; upgrade lite-agent. Nothing was changed."
        )


def appending(session_id: str, expected_head: int) -> str:
    """An append, as `failures` names it."""
    return f"write entry {expected_head + 1} of session {session_id!r}"


@contextmanager
def failures(action: str, place: object) -> Iterator[None]:
    """Turn what the storage raises into a `StorageError`."""
    try:
        yield
    except LiteAgentError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip()}"
        raise StorageError(f"Could not {action} in {place}: {cause}") from error

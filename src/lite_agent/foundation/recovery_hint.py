"""The way out of a damaged log, in the same words from the kernel and from the backends."""

from __future__ import annotations


def how_to_recover(session_id: str) -> str:
    """The last sentence of an error about a damaged entry."""
    import shlex

    word = shlex.quote(session_id) if session_id.isprintable() else "ID"
    return (
        f"To copy its sound part to a new session, call `sessions.recover({session_id!r})` or run "
        f"`lite-agent sessions recover {'-- ' * session_id.startswith('-')}{word}`."
    )

"""Stored sessions as a workspace sees them: which are its own, and where on disk they are."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lite_agent.agent import Sessions
from lite_agent.core import Checkpointer, Context, LiteAgentError
from lite_agent.strategies import FileCheckpointer, SQLiteCheckpointer

_KIND = "workspace"
_OPENING = 16  # entries; the note follows the first prompt


@dataclass(frozen=True, slots=True)
class Origin:
    """A layer that notes in each session the workspace where it began."""

    workdir: Path

    def before_agent(self, ctx: Context[Any]) -> None:
        """Leave the note, once."""
        if not ctx.entries(_KIND):
            ctx.append(_KIND, {"v": 1, "path": str(self.workdir)})


async def began_elsewhere(store: Checkpointer, session_id: str, workdir: Path) -> bool:
    """Whether a session is another workspace's. Only its opening is read."""
    with suppress(LiteAgentError):  # a damaged one is listed, so it can be deleted
        head = await store.head(session_id)
        opening = await Sessions(store).state(session_id, min(head, _OPENING))
        return any(it["path"] != str(workdir) for it in opening.entries(_KIND)[:1])
    return False


def places_of(store: Checkpointer | None) -> list[Path]:
    """The files and folders of a built-in checkpointer."""
    if isinstance(store, FileCheckpointer):
        return [store.path.resolve()]
    if isinstance(store, SQLiteCheckpointer):
        path = store.path.resolve()
        return [Path(f"{path}{ending}") for ending in ("", "-wal", "-shm", "-journal")]
    return []

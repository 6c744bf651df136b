"""Stored sessions as a workspace sees them: which are its own, and where on disk they are."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lite_agent.core import Checkpointer, Context, LiteAgentError
from lite_agent.core.entries import Noted
from lite_agent.core.storedform import decode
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
    seen = 0
    with suppress(LiteAgentError, ValueError):  # a damaged one is listed, so it can be deleted
        while seen < _OPENING and (page := await store.read(session_id, seen)):
            for line in page[: _OPENING - seen]:
                match decode(bytes(line)).entry:
                    case Noted(name, {"path": str(path)}) if name == _KIND:
                        return path != str(workdir)
            seen += len(page)
    return False


def places_of(store: Checkpointer | None) -> list[Path]:
    """The files and folders of a built-in checkpointer."""
    if isinstance(store, FileCheckpointer):
        return [store.path.resolve()]
    if isinstance(store, SQLiteCheckpointer):
        path = store.path.resolve()
        return [Path(f"{path}{ending}") for ending in ("", "-wal", "-shm", "-journal")]
    return []

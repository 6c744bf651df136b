"""File tools that are confined to a workspace, and whose changes can be undone."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Final

from lite_agent.sdk.files.changing import UNDO
from lite_agent.sdk.files.errors import FileError
from lite_agent.sdk.files.operations import Operations
from lite_agent.sdk.files.results import Found, Match, Page, Position, Stat
from lite_agent.sdk.files.secrets import SECRETS
from lite_agent.sdk.files.tools import file_tools
from lite_agent.sdk.files.workspace import StrPath, Workspace

# `Files` itself is exported by `lite_agent.sdk`.
__all__ = ["FileError", "Found", "Match", "Operations", "Page", "Position", "Stat"]


class Files:
    """The tools `read_file`, `write_file`, `edit_file`, `delete_file`, `glob` and `grep`.

    `protect` names files and folders, from `workdir`, that they cannot change, besides the agent's
    rule files and git's settings. With `undo`, each change is first recorded in the session's log.
    Reading a file that a glob of `secrets` matches asks, and searches leave it out.
    """

    UNDO: Final = UNDO
    """The kind of the entries that `undo` takes."""

    SECRETS: Final = SECRETS
    """The default of `secrets`."""

    def __init__(
        self,
        workdir: StrPath,
        *,
        protect: StrPath | Iterable[StrPath] = (),
        undo: bool = True,
        secrets: Iterable[str] = SECRETS,
    ) -> None:
        workspace = Workspace(workdir, protect)
        self.workdir = Path(workspace.root)
        self.operations = Operations(workspace, undo=undo, secrets=secrets)
        self.tools = file_tools(self.operations, workspace.root)

    async def undo(self, records: Iterable[object], *, force: bool = False) -> list[str]:
        """Revert the changes of these records, given oldest first. Gives the paths that changed.

        If someone else has changed one of the files since, it raises `UndoError` and changes
        nothing, unless `force` is set.
        """
        return await self.operations._undo(records, force)

"""What the file operations and undo raise."""

from __future__ import annotations

from collections.abc import Iterable

from lite_agent.core import LiteAgentError, ToolError


class FileError(ToolError):
    """A file operation was refused or failed. The message is fit for the model."""


class UndoError(LiteAgentError):
    """Changes could not be reverted. `paths` has the files at fault, from the workspace."""

    def __init__(self, message: str, paths: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.paths = tuple(paths)

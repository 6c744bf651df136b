"""Keeps the files that capabilities write for a program, for `Execution.files`."""

from __future__ import annotations

import os
from itertools import takewhile
from typing import Any

from lite_agent.codemode import notes
from lite_agent.codemode.executor import MAX_FILE_BYTES, File
from lite_agent.core import ToolContext
from lite_agent.sdk.files import FileError, Files, disk
from lite_agent.sdk.files.workspace import Workspace
from lite_agent.strategies.threads import run_in_thread


async def note_change(ctx: ToolContext[Any], files: Files, path: str) -> None:
    """Log what a path holds now that a tool has changed it, if a program called that tool."""
    if (id := _execution(ctx)) is None:
        return
    room = MAX_FILE_BYTES - _kept(ctx, id)
    try:
        name, file = await run_in_thread(lambda: _read_file(files, path, room), abandon=False)
    except (FileError, OSError):  # something else has had a hand in it; the tool did succeed
        return
    kept = _kept(ctx, id)  # a gathered call may have added to it
    if file and file.content is not None:
        if kept + len(file.content) <= MAX_FILE_BYTES:
            kept += len(file.content)
        else:
            file = File(file.path, file.size)
    place, stored = str(files.workdir / name), notes.stored([file])[0] if file else None
    note = {"v": notes.VERSION, "id": id, "place": place, "file": stored, "kept": kept}
    ctx.append(notes.FILES, note)


def _execution(ctx: ToolContext[Any]) -> str | None:
    """The id of the execution that a call is under."""
    for note in notes.readable(reversed(ctx.entries(notes.KIND) if ctx.parent_id else [])):
        if note["note"] == "began" and ctx.tool_call.id.startswith(f"{note['call_id']}/"):
            return str(note["id"])
    return None


def _kept(ctx: ToolContext[Any], id: str) -> int:
    """How much the log keeps for an execution. The notes from before it began are not read."""
    recent = set()
    for note in reversed(ctx.entries(notes.KIND)):
        recent.add(note["id"])
        if (note["note"], note["id"]) == ("began", id):
            break
    files = notes.readable(reversed(ctx.entries(notes.FILES)))
    since = takewhile(lambda it: it["id"] in recent, files)
    return next((int(it["kept"]) for it in since if it["id"] == id), 0)


def _read_file(files: Files, path: str, room: int) -> tuple[str, File | None]:
    workspace = Workspace(files.workdir, ())
    name = workspace.locate(path)
    if disk.status(workspace.root, name) is None:
        return name, None
    with disk.open_regular(workspace.root, name) as file:
        size = os.fstat(file.fileno()).st_size
        return name, File(name, size, file.read(size) if size <= room else None)

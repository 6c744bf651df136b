"""Making a change: its record is stored first, so no change is ever without one."""

from __future__ import annotations

import hashlib
import os
import secrets
import stat
from pathlib import PurePosixPath
from time import time
from typing import Any

import anyio

from lite_agent.core import Context
from lite_agent.sdk.files import disk
from lite_agent.sdk.files.errors import FileError
from lite_agent.sdk.files.records import Change, File, observe

UNDO = "files.undo.v1"


def change(
    root: str,
    name: str,
    content: bytes | None,
    seen: os.stat_result | None,
    ctx: Context[Any] | None,
) -> None:
    """Give a name this content, or delete it for None, if it is still as it was `seen`.

    The record goes to the log of `ctx`, if there is one. Call this from a worker thread.
    """
    if seen and not stat.S_ISLNK(seen.st_mode):
        disk.require_regular(name, seen)
        if not os.access(os.path.join(root, name), os.W_OK):  # a rename would not ask
            raise FileError(f"{name!r} is read-only.")
    mode = seen.st_mode & 0o777 if seen else None
    planned = Change(
        v=1,
        id=secrets.token_hex(8),
        path=name,
        before=observe(root, name, keep_for=ctx.log_id) if ctx else None,
        after=None if content is None else File(sha256=_digest(content), mode=mode),
        folders=[] if seen else _missing_folders(root, name),
        at=time(),
    )
    if ctx:
        anyio.from_thread.run(_store, ctx, planned)
    if _version(disk.status(root, name)) != _version(seen):
        raise FileError(f"Something else has just changed {name!r}. Read it, and try again.")
    if content is None:
        disk.remove(root, name)
        return
    try:
        disk.replace(root, name, [content], mode, planned.draft)
    except OSError:
        disk.remove_empty(root, planned.folders)
        raise


async def _store(ctx: Context[Any], planned: Change) -> None:
    # A subagent's own entries are out of its parent's sight.
    await ctx.root.append(UNDO, planned.model_dump())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _version(found: os.stat_result | None) -> object:
    return found and (found.st_ino, found.st_size, found.st_mtime_ns, found.st_mode)


def _missing_folders(root: str, name: str) -> list[str]:
    missing: list[str] = []
    for folder in map(str, PurePosixPath(name).parents[:-1]):
        if found := disk.status(root, folder):
            if not stat.S_ISDIR(found.st_mode):
                raise FileError(f"{name!r} cannot be made, since {folder!r} is not a folder.")
            break
        missing.insert(0, folder)
    return missing

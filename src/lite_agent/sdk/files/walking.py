"""The files below a folder that are not ignored, in the order of their paths' segments."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from anyio.from_thread import check_cancelled

from lite_agent.sdk.files import disk
from lite_agent.sdk.files.ignoring import Ignores


def walk(root: str, start: str, depth: int | None = None) -> Iterator[tuple[str, bool]]:
    """Each name, and whether it is a link. Links are not followed, and special files left out."""
    levels = [_entries(root, start, Ignores.above(root, start))]
    while levels:
        for name, kind, ignores in levels[-1]:
            check_cancelled()
            if kind != "folder":
                yield name, kind == "link"
            elif depth is None or len(levels) < depth:
                levels.append(_entries(root, name, ignores))
                break
        else:
            levels.pop()


def _entries(root: str, folder: str, ignores: Ignores) -> Iterator[tuple[str, str, Ignores]]:
    try:
        with disk.folder(root, folder) as descriptor, os.scandir(descriptor) as scan:
            found = sorted((it.name, _kind_of(it)) for it in scan)
    except OSError:
        return
    if any(last.endswith("ignore") for last, _ in found):
        ignores = ignores.entering(folder)
    for last, kind in found:
        name = f"{folder}/{last}" if folder else last
        if kind != "other" and not ignores.cover(name, kind == "folder"):
            yield name, kind, ignores


def _kind_of(entry: os.DirEntry[str]) -> str:
    """`link`, `folder`, `file` or `other`."""
    if entry.is_symlink():
        return "link"
    return "folder" if entry.is_dir() else "file" if entry.is_file() else "other"


def as_walked(root: str, start: str, names: Iterable[str]) -> Iterator[str]:
    """Those of these files below `start` that `walk` would give, in its order."""
    known: dict[str, Ignores | None] = {start: Ignores.above(root, start).entering(start)}
    for name in sorted(names, key=lambda it: it.replace("/", "\0")):
        check_cancelled()
        folder, unknown = name.rpartition("/")[0], []
        while folder not in known:
            unknown.append(folder)
            folder = folder.rpartition("/")[0]
        ignores = known[folder]
        for folder in reversed(unknown):
            if ignores is not None:
                ignores = None if ignores.cover(folder, True) else ignores.entering(folder)
            known[folder] = ignores
        if ignores is not None and not ignores.cover(name, False):
            yield name

"""The names by which patterns can know a file.

Patterns are written from an anchor: `/`, `.` (the root), or `..` and so on. Anchors, and symlinks
in the literal part of a pattern, are all *links*: a name, and the real path that it stands for.
A file is named through each link that leads to it, so a pattern never has to be resolved itself,
and a thousand patterns cost a look at the few folders that they start from.
"""

from __future__ import annotations

import errno
import os
import time
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

Tree: TypeAlias = dict[str, "Tree"]
"""The literal beginnings of patterns, by segment."""

_MOST_LINKS = 40
_FEW_NAMES = 4


def fold(text: str) -> str:
    """Text as a file system that ignores case and Unicode forms sees it."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text.casefold())


def below(path: str, folder: str) -> str | None:
    """What follows the folder in a path: nothing, or text from a slash on. None if outside."""
    folder = folder.rstrip("/")
    if path.startswith(folder) and path[len(folder) : len(folder) + 1] in ("", "/"):
        return path[len(folder) :].rstrip("/")
    return None


def resolve(path: str, start: str = "/") -> list[str]:
    """The forms that a path takes as each symlink is followed. The last is the real one.

    `start` is a real folder. What does not exist is kept as written. Unlike `os.path.realpath`,
    this raises `OSError` where it cannot see, so a loop or an overlong path hides no link.
    """
    real = [] if path.startswith("/") else [it for it in start.split("/") if it]
    pending = path.split("/")[::-1]
    forms: list[str] = []
    missing = 0  # how many segments at the end of `real` do not exist
    while pending:
        name = pending.pop()
        if name == "..":
            del real[-1:]
            missing = max(missing - 1, 0)
        elif name not in ("", "."):
            real.append(name)
            if missing or len(name) > 255:
                missing += 1
                continue
            try:
                target = os.readlink(here := "/" + "/".join(real))
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOENT, errno.ENOTDIR):
                    raise
                missing = 0 if error.errno == errno.EINVAL else 1  # EINVAL: it exists, as no link
                continue
            if len(forms) >= _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
            forms.append(os.path.normpath("/".join([here, *reversed(pending)])))
            real = [] if target.startswith("/") else real[:-1]
            pending += reversed(target.split("/"))
    return [*forms, "/" + "/".join(real)]


class Link(NamedTuple):
    """A name in patterns, and where it leads. Only guards go by one that is not `trusted`."""

    name: str
    target: str
    trusted: bool


class Names:
    """The links of some patterns from a root, as the disk is now."""

    def __init__(self, root: str, anchors: Tree) -> None:
        self.given_root, self.root = root, resolve(root)[-1]
        self._links = [Link("", "/", True), Link(".", self.root, True)]
        if root != self.root:
            self._links.append(Link(".", root, False))
        for anchor, tree in list(anchors.items()):
            folder = self.root if anchor == "." else os.path.normpath(f"{self.root}/{anchor}")
            if anchor.startswith(".."):
                self._links.append(Link(anchor, folder, True))
            self._find_links(Link(anchor, folder if anchor else "/", True), tree)
        self._folded = [(fold(it.name), fold(it.target)) for it in self._links]

    def _find_links(self, folder: Link, tree: Tree) -> None:
        for name in _possible_links(folder.target, tree):
            try:
                *links, real = resolve(name, folder.target)
            except (OSError, ValueError):
                continue  # no path through it can be resolved either
            # Whoever can write in the root can make a link there, and must not gain by it.
            escapes = below(folder.target, self.root) is not None and below(real, self.root) is None
            entry = Link(f"{folder.name}/{name}", real, folder.trusted and not escapes)
            if links:
                self._links.append(entry)
            if tree.get(name):
                self._find_links(entry, tree[name])

    def strict(self, real: str) -> list[tuple[str, str]]:
        """The names of a real path that may allow it, each after that of the link it goes by."""
        rests = ((it.name, below(real, it.target)) for it in self._links if it.trusted)
        return [(name, name + rest) for name, rest in rests if rest is not None]

    def wide(self, forms: Iterable[str]) -> list[str]:
        """Every folded name of a path's forms.

        One that begins with `*` is for patterns that hold at any depth. It starts from the root if
        it can, so that the folders above the root do not count.
        """
        names: dict[str, None] = {}
        for form in map(fold, forms):
            inside = False
            for name, target in self._folded:
                if (rest := below(form, target)) is not None:
                    names[name + rest] = None
                    if name == "." or name.startswith("./"):
                        names[f"*{name[1:]}{rest}"] = None
                        inside = True
            if not inside:
                names[f"*{form.rstrip('/')}"] = None
        return list(names)

    def leading_into(self, real: str) -> list[str]:
        """The folded names of the links whose targets are in a folder."""
        return [name for name, target in self._folded if below(target, fold(real)) is not None]


def _possible_links(folder: str, tree: Tree) -> Sequence[str]:
    """Those of the names in a tree that may be symlinks, or lead on to some."""
    if len(tree) <= _FEW_NAMES:
        return list(tree)
    try:
        status = os.stat(folder)
        # A change within the same tick of the file system's clock would not show in the time.
        tick = 0.05 if status.st_ctime_ns % 10**9 else 2.5
        listing = _listing if time.time() - status.st_ctime > tick else _listing.__wrapped__
        links, folders = listing(folder, status.st_ino, status.st_ctime_ns)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError:
        return list(tree)
    return [*(it for it in links if it in tree), *filter(tree.get, folders)]


@lru_cache(256)
def _listing(folder: str, *version: int) -> tuple[list[str], list[str]]:
    """The symlinks and the folders in a folder."""
    with os.scandir(folder) as scan:
        entries = list(scan)
    folders = [it.name for it in entries if it.is_dir(follow_symlinks=False)]
    return [it.name for it in entries if it.is_symlink()], folders

"""`glob` and `grep`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import TypeVar

from lite_agent.sdk.files import disk, ripgrep
from lite_agent.sdk.files.errors import FileError
from lite_agent.sdk.files.ignoring import Ignores
from lite_agent.sdk.files.matching import matches
from lite_agent.sdk.files.patterns import compile_glob, compile_regex
from lite_agent.sdk.files.results import Found, Match
from lite_agent.sdk.files.walking import as_walked, walk
from lite_agent.sdk.files.workspace import Workspace

T = TypeVar("T")


def _first(results: Iterable[T], limit: int) -> Found[T]:
    items = list(islice(results, limit + 1))
    return Found(items[:limit], len(items) > limit)


def glob(
    workspace: Workspace, hidden: Callable[[str], bool], pattern: str, path: str, limit: int
) -> Found[str]:
    """The files that match. The folder that the pattern spells out is entered even if ignored."""
    if not os.path.isdir(workspace.absolute(workspace.locate(path))):
        raise FileError(f"{path!r} is not a folder.")
    literal_head = re.split(r"[*?\[{\\]", pattern)[0]
    cut = literal_head.rfind("/") + 1
    start = workspace.locate(os.path.join(path, os.path.expanduser(pattern[:cut])))
    rest = pattern[cut:] or "*"
    test = compile_glob(rest)
    depth = None if "**" in rest else rest.count("/") + 1
    names = (
        name
        for name, is_link in walk(workspace.root, start, depth)
        if test(_relative(name, start))
        and not hidden(workspace.absolute(name))
        and (not is_link or _leads_to_file(workspace, name))
    )
    return _first(names, limit)


def _relative(name: str, folder: str) -> str:
    return name[len(folder) + 1 :] if folder else name


def _leads_to_file(workspace: Workspace, name: str) -> bool:
    try:
        return os.path.isfile(workspace.absolute(workspace.locate(workspace.absolute(name))))
    except (FileError, OSError):
        return False


class Grep:
    """One search. Making it and `finish` block; `sieve`, between them, may spare it the walk."""

    def __init__(
        self,
        workspace: Workspace,
        hidden: Callable[[str], bool],
        pattern: str,
        path: str,
        glob: str | None,
        ignore_case: bool,
    ) -> None:
        self._workspace, self._root, self._hidden = workspace, workspace.root, hidden
        self._pattern = compile_regex(pattern, ignore_case)
        self._widened = ripgrep.widened(pattern, ignore_case)
        self._glob = glob = glob and glob.removeprefix("./")
        self._wanted = _filter(glob)
        self._start = workspace.locate(path)
        self._is_folder = os.path.isdir(workspace.absolute(self._start))
        self._use_ignores = not Ignores.above(self._root, self._start).outrank_git
        self._candidates: list[str] | None = None

    async def sieve(self) -> None:
        """Ask ripgrep which files are worth reading."""
        if self._is_folder and self._widened is not None:
            self._candidates = await ripgrep.candidates(
                self._root, self._start, self._widened, self._glob, self._use_ignores
            )

    def finish(self, limit: int) -> Found[Match]:
        """Read the files."""
        if self._is_folder:
            return _first(self._in_folder(), limit)
        if self._hidden(self._workspace.absolute(self._start)):
            raise FileError(
                f"{self._start!r} may hold secrets, or a rule keeps it out of searches."
            )
        return _first(self._in_file(self._start), limit)

    def _in_folder(self) -> Iterator[Match]:
        if self._candidates is None:
            names: Iterable[str] = (it for it, link in walk(self._root, self._start) if not link)
        else:
            names = as_walked(self._root, self._start, self._candidates)
        for name in names:
            is_wanted = self._wanted(_relative(name, self._start))
            if is_wanted and not self._hidden(self._workspace.absolute(name)):
                with suppress(OSError):  # it has gone, or is not ours to read
                    yield from self._in_file(name)

    def _in_file(self, name: str) -> Iterator[Match]:
        with disk.open_regular(self._root, name) as file:
            yield from matches(file, name, self._pattern, plain=self._widened is not None)


def _filter(glob: str | None) -> Callable[[str], bool]:
    """A glob with no slash is for the file's own name, and `!` turns it round."""
    if not glob:
        return lambda path: True
    test, keeps = compile_glob(glob.removeprefix("!")), not glob.startswith("!")
    return lambda path: test(path if "/" in glob else path.rpartition("/")[2]) == keeps

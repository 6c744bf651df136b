"""A folder and its files' histories, kept in step.

`seen` holds, for each file, the point in its history that the folder shows. A change on disk is
recorded at that point, never at the newest. So a file that could not be written, or that was edited
during a merge, does not undo what it has not been shown.
"""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Iterator
from pathlib import PurePosixPath

from loro import Frontiers, LoroDoc

from lite_agent.integrations.loro import history
from lite_agent.integrations.loro.bundle import Bundle, Seen, checked_name
from lite_agent.integrations.loro.documents import dump, load
from lite_agent.integrations.loro.history import Content
from lite_agent.integrations.loro.report import Conflict, Report, Skipped
from lite_agent.sdk.files import FileError, disk
from lite_agent.sdk.files.walking import as_walked, walk
from lite_agent.sdk.files.workspace import Workspace
from lite_agent.strategies.home import PROJECT_FOLDER

Places = dict[str, Content]
"""Where a file's versions go: the file itself first, then its conflict copies."""


class Folder:
    """One pass over a folder. It changes `state`, which the caller locks and saves."""

    def __init__(self, workspace: Workspace, state: Bundle, max_file_bytes: int) -> None:
        self._workspace, self._root = workspace, workspace.root
        self._state, self._limit = state, max_file_bytes
        self._changed: set[str] = set()
        self._conflicts: list[Conflict] = []
        self._skipped: dict[str, str] = {}

    def report(self) -> Report:
        """What this pass did."""
        skipped = tuple(
            Skipped(os.fsencode(name).decode(errors="backslashreplace"), reason)
            for name, reason in sorted(self._skipped.items())
        )
        conflicts = sorted(self._conflicts, key=lambda it: (it.name, it.kind))
        return Report(tuple(sorted(self._changed)), tuple(conflicts), skipped)

    def record(self) -> None:
        """Add what has changed on disk to the histories."""
        present = {name for name, _ in walk(self._root, "") if not _is_private(name)}
        unowned = present - self._owners().keys()
        for name, seen in list(self._state.seen.items()):
            try:
                if name in unowned:  # the file is back where a folder had displaced it
                    seen.places = {}
                if seen.places and all(it in present or self._is_gone(it) for it in seen.places):
                    self._record_known(name, seen)
            except (OSError, FileError) as error:
                self._skipped[name] = _reason(error)
        for name in sorted(present - self._owners().keys()):
            try:
                checked_name(name)
                if content := self._read(name):
                    self._record(name, name, content)
            except (OSError, FileError, ValueError) as error:
                self._skipped[name] = _reason(error)

    def show(self) -> None:
        """Make the folder show the newest point of each history, wherever that harms nothing."""
        docs = {name: load(data) for name, data in sorted(self._state.files.items())}
        layout = _layout({name: history.versions(doc) for name, doc in docs.items()})
        owners, waiting = self._owners(), list(docs)
        while True:  # one file may make way for another
            failed = {}
            for name in waiting:
                try:
                    self._show(name, docs[name], layout[name], owners)
                except (OSError, FileError) as error:
                    failed[name] = _reason(error)
            if len(failed) == len(waiting):
                break
            waiting = list(failed)
        self._skipped |= failed

    def _owners(self) -> dict[str, str]:
        return {place: name for name, seen in self._state.seen.items() for place in seen.places}

    def _is_gone(self, place: str) -> bool:
        """Being ignored now, or behind a link, is no deletion."""
        for part in (*reversed(PurePosixPath(place).parents[:-1]), place):
            if (found := disk.status(self._root, str(part))) is None:
                return True
            if stat.S_ISLNK(found.st_mode):
                return False
        return found is not None and stat.S_ISDIR(found.st_mode)

    def _read(self, place: str) -> Content | None:
        found = disk.status(self._root, place)
        if found is None or stat.S_ISDIR(found.st_mode):
            return None
        if stat.S_ISLNK(found.st_mode):
            raise FileError("it is a symbolic link")
        self._check_size(found.st_size)
        with disk.open_regular(self._root, place) as file:
            data = file.read(self._limit + 1)
        self._check_size(len(data))
        return Content(data, bool(found.st_mode & stat.S_IXUSR))

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise FileError(f"it is over max_file_bytes, which is {self._limit:,}")

    def _record_known(self, name: str, seen: Seen) -> None:
        """Any change settles a conflict. The copies that are left become files of their own."""
        found = {place: self._read(place) for place in seen.places}
        if {place: it and it.digest for place, it in found.items()} != seen.places:
            place, content = next(iter(found.items()))
            self._record(name, place, content)

    def _record(self, name: str, place: str, content: Content | None) -> None:
        doc, seen = load(self._state.files.get(name, b"")), self._state.seen.get(name)
        # Agreeing with the newest point is no change: so it is after a crash during a merge.
        shown = doc
        if history.versions(doc) != ([content] if content else []):
            shown = doc.fork_at(Frontiers.decode(seen.frontiers)) if seen else load()
            history.record(shown, content)
            doc.import_(dump(shown))
            self._state.files[name] = dump(doc)
        places = {place: content.digest} if content else {}
        self._state.seen[name] = Seen(frontiers=shown.oplog_frontiers.encode(), places=places)

    def _show(self, name: str, doc: LoroDoc, places: Places, owners: dict[str, str]) -> None:
        seen = self._state.seen.get(name)
        old, new = seen.places if seen else {}, {place: it.digest for place, it in places.items()}
        point = doc.frontiers_to_vv(Frontiers.decode(seen.frontiers)) if seen else None
        if old == new and point and point.includes_vv(doc.oplog_vv):
            return
        differing = [it for it in old | new if old.get(it) != new.get(it)]
        for place in differing:
            if owners.get(place, name) != name:
                raise FileError(f"another file is at {place}")
            self._check_change(place, old.get(place), places.get(place))
        for place in reversed(new):  # the copies first, as one may hold what the file does now
            if place in differing:
                self._write(place, places[place])
                owners[place] = name
        for place in old.keys() - new.keys():
            self._remove(place)
            del owners[place]
        self._state.seen[name] = Seen(frontiers=doc.oplog_frontiers.encode(), places=new)
        self._conflicts += [*history.conflicts(doc, name), *_displacements(name, list(places))]

    def _check_change(self, place: str, digest: str | None, content: Content | None) -> None:
        if _is_private(place) or self._workspace.protects(place):
            raise FileError("it is protected")
        if not any(as_walked(self._root, "", [place])):
            raise FileError("it is ignored in this folder")
        for folder in map(str, PurePosixPath(place).parents[:-1]):
            if (found := disk.status(self._root, folder)) and not stat.S_ISDIR(found.st_mode):
                raise FileError(f"{folder} is a file or a symbolic link here, not a folder")
        self._check_size(len(content.data) if content else 0)
        there = self._read(place)
        if content and not there and disk.status(self._root, place):
            with disk.folder(self._root, place) as descriptor:
                if os.listdir(descriptor):
                    raise FileError("it is a folder here")
        if (there and there.digest) != digest:
            raise FileError("it holds something here that is not recorded yet")

    def _write(self, place: str, content: Content) -> None:
        found = disk.status(self._root, place)
        if found and stat.S_ISDIR(found.st_mode):
            disk.remove_empty(self._root, [place])
            found = None
        mode = found and _with_execution(found.st_mode, content.executable)
        disk.replace(self._root, place, [content.data], mode)
        if content.executable and not found:
            with disk.open_regular(self._root, place) as file:
                os.fchmod(file.fileno(), _with_execution(os.fstat(file.fileno()).st_mode, True))
        self._changed.add(place)

    def _remove(self, place: str) -> None:
        disk.remove(self._root, place)
        disk.remove_empty(self._root, map(str, PurePosixPath(place).parents[:-1]))
        self._changed.add(place)


def _layout(files: dict[str, list[Content]]) -> dict[str, Places]:
    """Give each version a path of its own. A folder keeps a name that a file has too."""
    live = {name for name, versions in files.items() if versions}
    folders = {str(it) for name in live for it in PurePosixPath(name).parents}
    taken = live | folders
    layout: dict[str, Places] = {}
    for name, versions in files.items():
        places = layout[name] = {}
        for content in versions:
            place = name
            if places or name in folders:
                stem, suffix = posixpath.splitext(name)
                stem += f".conflict-{content.digest[:8]}"
                while (place := stem + suffix) in taken:
                    stem += "_"
                taken.add(place)
            places[place] = content
    return layout


def _displacements(name: str, places: list[str]) -> Iterator[Conflict]:
    if places and places[0] != name:
        message = f"{name} is both a folder and a file. The file is at {places[0]}."
        yield Conflict("folder", name, message)
    if len(places) > 1:
        message = f"{name} has versions that cannot be merged. See also {', '.join(places[1:])}."
        yield Conflict("versions", name, message)


def _is_private(name: str) -> bool:
    """Rules, hooks and a replica's own state are neither given nor taken."""
    return not {PROJECT_FOLDER, ".git"}.isdisjoint(name.lower().split("/"))


def _with_execution(mode: int, executable: bool) -> int:
    if bool(mode & stat.S_IXUSR) == executable:
        return mode & 0o777
    return mode & 0o666 | ((mode & 0o044) >> 2 | stat.S_IXUSR if executable else 0)


def _reason(error: Exception) -> str:
    return (isinstance(error, OSError) and error.strerror) or str(error)

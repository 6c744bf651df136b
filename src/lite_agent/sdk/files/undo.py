"""Reverting recorded changes.

A record says what was meant to happen: the change may never have been made, or be undone already.
So each file's records are played backwards from what it holds now, passing over those that do not
apply. If that does not arrive at what the oldest record found, someone else has had a hand in it.
Each file then moves to that first state in one step, so an undo that was cut short can be repeated.
Records are not trusted: they may come from an imported log.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from pydantic import ValidationError

from lite_agent.sdk.files import disk
from lite_agent.sdk.files.errors import FileError, UndoError
from lite_agent.sdk.files.records import Change, File, Link, content, is_kept, observe, same
from lite_agent.sdk.files.workspace import Workspace


def undo(workspace: Workspace, records: Iterable[object], force: bool) -> list[str]:
    """Check everything, then revert. Gives the names that changed, the last one changed first."""
    changes = _in_order_made(_parse(number, it) for number, it in enumerate(records, 1))
    histories: dict[str, list[Change]] = {}
    for change in reversed(changes):
        histories.setdefault(change.path, []).append(change)
    plan = _Plan(workspace, changes)
    faults = {}
    for name, history in histories.items():
        try:
            plan.add(name, history, force)
        except (FileError, OSError) as error:
            faults[name] = _reason(error)
    faults = faults or plan.obstacles()
    if faults:
        reasons = "; ".join(f"{name!r}: {reason}" for name, reason in faults.items())
        raise UndoError(f"Nothing was undone. {reasons}.", faults)
    plan.apply()
    return list(plan.firsts)


def _reason(error: FileError | OSError) -> str:
    return getattr(error, "strerror", None) or str(error)


def _in_order_made(changes: Iterable[Change]) -> list[Change]:
    """The log's order, which no clock can upset, but for the records that came late."""
    ordered: list[Change] = []
    for change in changes:
        place = len(ordered)
        while change.late and place and ordered[place - 1].at > change.at:
            place -= 1
        ordered.insert(place, change)
    return ordered


def _parse(number: int, record: object) -> Change:
    if isinstance(record, Mapping) and record.get("v", 1) != 1:
        raise UndoError(f"Nothing was undone. Record {number} needs a newer lite-agent.")
    try:
        change = Change.model_validate(record)
    except ValidationError as error:
        fault = error.errors()[0]
        reason = f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"
        raise UndoError(f"Nothing was undone. Record {number} is damaged ({reason}).") from None
    if not all(change.path.startswith(f"{it}/") for it in change.folders):
        raise UndoError(f"Nothing was undone. Record {number} names a folder that is not its own.")
    return change


class _Plan:
    """What an undo will do. Nothing on disk changes before `apply`."""

    def __init__(self, workspace: Workspace, changes: Sequence[Change]) -> None:
        self._workspace, self._root = workspace, workspace.root
        self._folders = {folder for it in changes for folder in it.folders}
        self._drafts = {os.path.join(os.path.dirname(it.path), it.draft) for it in changes}
        self.firsts: dict[str, Change] = {}
        """For each name that has to change, the record whose `before` it returns to."""

    def add(self, name: str, history: Sequence[Change], force: bool) -> None:
        """Plan a file's return, or raise why it cannot be. `history` has the newest first."""
        first = history[-1]
        if self._is_folder(name):
            if first.before is None:  # whoever made the folder, the file is gone
                return
            state = None
        else:
            state = observe(self._root, name)
        if same(state, first.before):
            return
        if self._workspace.protects(name):
            raise FileError("it is protected")
        for change in history:
            if same(state, change.after):
                state = change.before
        if not force and not same(state, first.before):
            raise FileError("someone else has changed it since")
        if isinstance(first.before, File) and not is_kept(first.before):
            raise FileError("the copy of its old content is missing or damaged")
        self.firsts[name] = first

    def obstacles(self) -> dict[str, str]:
        """Why files cannot be put in their places, by name. This needs the whole plan."""
        found = {}
        for name, first in self.firsts.items():
            try:
                self._check_way(name, first.before is not None)
            except (FileError, OSError) as error:
                found[name] = _reason(error)
        return found

    def _check_way(self, name: str, restoring: bool) -> None:
        above = [str(it) for it in PurePosixPath(name).parents]
        nearest = next(filter(self._is_folder, above))
        if not os.access(self._workspace.absolute(nearest), os.W_OK | os.X_OK):
            raise FileError("its folder is read-only")
        if not restoring:
            return
        if self._is_folder(name) and not self._is_removed(name):
            raise FileError("a folder is in its place")
        for folder in above:
            if folder in self.firsts:
                blocked = self.firsts[folder].before is not None
            else:
                blocked = bool(disk.status(self._root, folder)) and not self._is_folder(folder)
            if blocked:
                raise FileError(f"{folder!r} is no longer a folder")

    def _is_folder(self, name: str) -> bool:
        found = disk.status(self._root, name)
        return found is not None and stat.S_ISDIR(found.st_mode)

    def _is_removed(self, name: str) -> bool:
        """Whether this is cleared away before any file is put back."""
        if not self._is_folder(name):
            return name in self._drafts or (name in self.firsts and not self.firsts[name].before)
        inside = os.listdir(self._workspace.absolute(name))
        return name in self._folders and all(self._is_removed(f"{name}/{it}") for it in inside)

    def apply(self) -> None:
        for draft in self._drafts:
            with suppress(OSError):
                disk.remove(self._root, draft)
        self._revert(it for it in self.firsts.values() if it.before is None)
        disk.remove_empty(self._root, self._folders)
        self._revert(it for it in self.firsts.values() if it.before is not None)

    def _revert(self, changes: Iterable[Change]) -> None:
        for change in changes:
            try:
                _restore(self._root, change)
            except OSError as error:
                raise UndoError(
                    f"Undo stopped at {change.path!r}: {error.strerror}. Run it again to finish.",
                    [change.path],
                ) from error


def _restore(root: str, change: Change) -> None:
    match change.before:
        case None:
            disk.remove(root, change.path)
        case File() as file:
            disk.replace(root, change.path, content(file), file.mode, change.draft)
        case Link(link=target):
            with disk.parent(root, change.path, create=True) as (folder, last):
                os.symlink(target, change.draft, dir_fd=folder)
                os.replace(change.draft, last, src_dir_fd=folder, dst_dir_fd=folder)

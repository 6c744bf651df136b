"""A task list in one file.

A writer takes the lock, reads the file afresh and replaces it whole. So a reader needs no lock,
and a crash leaves the list as it was before the write or after it.
"""

from __future__ import annotations

import hashlib
import os
import re
import stat
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from lite_agent.core import ConfigError, StorageError
from lite_agent.sdk.tasks.fileform import Contents, decode, encode
from lite_agent.sdk.tasks.rules import changed_task, new_task
from lite_agent.sdk.tasks.store import Task, TaskChange, TaskError
from lite_agent.strategies.atomic import write_atomically
from lite_agent.strategies.checkpointers.disk import LockFile
from lite_agent.strategies.home import home
from lite_agent.strategies.threads import run_in_thread

MAX_FILE_BYTES = 16 << 20


def default_path(workdir: str | os.PathLike[str]) -> Path:
    """Where a project's list is: in the user's folder, so that the workspace stays clean."""
    folder = Path(os.path.normcase(os.path.realpath(Path(workdir).expanduser())))
    label = re.sub(r"[^A-Za-z0-9_]+", "-", folder.name)[:40].strip("-") or "project"
    digest = hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
    return home() / "tasks" / f"{label}-{digest}.json"


class FileTaskStore:
    """A `TaskStore` in a JSON file that processes share. The first write creates it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise ConfigError(f"A task list needs a path or a TaskStore, not {path!r}.")
        # Resolved, so that all the links to a file share its lock, and a write leaves them links.
        self.path = Path(os.path.realpath(Path(path).expanduser()))

    async def read(self) -> Sequence[Task]:
        """Every task, oldest first."""
        return tuple((await run_in_thread(self._load, abandon=False)).tasks.values())

    async def create(
        self, subject: str, description: str = "", blocked_by: Sequence[str] = (), /
    ) -> Task:
        """Add a pending task, under the next number."""

        def add(contents: Contents) -> tuple[Task, int]:
            number = next(it for it in count(contents.last_id + 1) if str(it) not in contents.tasks)
            return new_task(contents.tasks, str(number), subject, description, blocked_by), number

        return await run_in_thread(self._write, add, abandon=False)

    async def update(self, id: str, change: TaskChange, /) -> Task:
        """Change a task, and return it as it now is."""

        def edit(contents: Contents) -> tuple[Task, int]:
            return changed_task(contents.tasks, id, change), contents.last_id

        return await run_in_thread(self._write, edit, abandon=False)

    async def revision(self) -> Hashable:
        """The file's times and size, and its first line, which counts the writes.

        Times alone miss two writes within one tick of the clock. This does not go to a thread,
        because the trip costs more than the look.
        """
        with self._failures("read"):
            if not (status := self._status()):
                return None
            with self.path.open("rb", buffering=0) as file:
                return status.st_mtime_ns, status.st_ctime_ns, status.st_size, file.read(64)

    def _status(self) -> os.stat_result | None:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        if not stat.S_ISREG(status.st_mode):
            raise self._unusable("it is no regular file")
        if status.st_size > MAX_FILE_BYTES:
            raise self._unusable(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB")
        return status

    def _load(self) -> Contents:
        with self._failures("read"):
            if not self._status():
                return Contents()
            data = self.path.read_bytes()
        try:
            return decode(data)
        except ValueError as error:
            raise self._unusable(str(error)) from error

    def _write(self, edit: Callable[[Contents], tuple[Task, int]]) -> Task:
        with self._failures("written"):
            if not self._status():
                edit(Contents())  # a change that is refused must not even create the folder
            with LockFile(self.path.with_name(f".{self.path.name}.lock")):
                before = self._load()
                task, last_id = edit(before)
                if task != before.tasks.get(task.id):
                    tasks = {**before.tasks, task.id: task}
                    self._replace(encode(Contents(tasks, before.revision + 1, last_id)))
        return task

    def _replace(self, data: bytes) -> None:
        if len(data) > MAX_FILE_BYTES:
            raise TaskError(
                f"The task list is full ({MAX_FILE_BYTES >> 20} MiB). Move {self.path} away to "
                "start a new one."
            )
        draft = self.path.with_name(f".{self.path.name}.new")
        draft.unlink(missing_ok=True)  # of a writer that was killed
        status = self._status()
        mode = stat.S_IMODE(status.st_mode) if status else 0o600
        write_atomically(self.path, [data], mode, draft=draft.name)

    def _unusable(self, why: str) -> StorageError:
        return StorageError(
            f"The task list {self.path} cannot be used: {why}. It is left as it is; repair it, or "
            "move it away to start a new one."
        )

    @contextmanager
    def _failures(self, done: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(f"The task list {self.path} cannot be {done}: {error}.") from error

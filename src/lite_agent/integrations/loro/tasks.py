"""A task list as a Loro document.

The map `tasks` has an entry `[id, field, value, time]`, under a random key, for each value that
was written. A write removes the entries of the field that it saw, so writes that were made apart
all remain, and reading chooses among them by rules that give the same list everywhere.
"""

from __future__ import annotations

import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from loro import LoroDoc

from lite_agent.integrations.loro.bundle import Bundle, StateFile
from lite_agent.integrations.loro.documents import dump, entries, load
from lite_agent.integrations.loro.report import Conflict
from lite_agent.sdk.tasks import Task, TaskChange, TaskError, TaskStatus, changed_task, new_task
from lite_agent.strategies.threads import run_in_thread

_FIELDS = ("subject", "description", "status")
_PRECEDENCE: tuple[TaskStatus, ...] = ("completed", "in_progress", "pending", "cancelled")
_ID_CHARACTERS = "23456789abcdefghjkmnpqrstuvwxyz"


class _Entry(NamedTuple):
    time: int
    id: str
    field: str
    value: str
    key: str


class TaskList:
    """What a document amounts to. Raises `ValueError` if it is no task list."""

    def __init__(self, doc: LoroDoc) -> None:
        self.doc = doc
        self.tasks: dict[str, Task] = {}
        self.conflicts: list[Conflict] = []
        self._entries = sorted(_entry(*it) for it in entries(doc, "tasks").items())
        self._dropped: set[tuple[str, str]] = set()
        values: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for entry in self._entries:
            values[entry.id, entry.field][entry.value] = None
        for id in (it.id for it in self._entries if it.field == "created"):
            self.tasks[id] = self._chosen(id, *(list(values[id, it]) for it in _FIELDS))
        edges = [(it.id, it.value) for it in self._entries if it.field == "blocked_by"]
        self._link(list(dict.fromkeys(edges)))

    def write(self, task: Task) -> None:
        """Put a task, new or changed, into the document."""
        before = self.tasks.get(task.id)
        fields = [it for it in _FIELDS if not before or getattr(before, it) != getattr(task, it)]
        blockers = before.blocked_by if before else ()
        # A dependency that was dropped for a cycle must not come back when the cycle is gone.
        unlinked = {(task.id, it) for it in blockers if it not in task.blocked_by} | self._dropped
        stored = self.doc.get_map("tasks")
        for entry in self._entries:
            replaced = entry.id == task.id and entry.field in fields
            if replaced or (entry.field == "blocked_by" and (entry.id, entry.value) in unlinked):
                stored.delete(entry.key)
        added = [] if before else [("created", "")]
        added += [(it, getattr(task, it)) for it in fields]
        added += [("blocked_by", it) for it in task.blocked_by if it not in blockers]
        now = max(time.time_ns(), self._entries[-1].time + 1 if self._entries else 0)
        for tick, (field, value) in enumerate(added):
            stored.insert(secrets.token_hex(8), [task.id, field, value, now + tick])
        self.doc.commit()

    def _chosen(
        self, id: str, subjects: list[str], descriptions: list[str], statuses: list[str]
    ) -> Task:
        ranked = [it for it in _PRECEDENCE if it in statuses]
        if not (subjects and ranked):
            raise ValueError(f"task {id:.80} lacks a subject or a status")
        choices = []
        if len(subjects) > 1:
            choices.append(f"was given the subjects {subjects}. It has the last.")
        if len(descriptions) > 1:
            choices.append(f"was given {len(descriptions)} descriptions. They are joined.")
        if len(ranked) > 1:
            choices.append(f"was marked {' and '.join(ranked)}. It is {ranked[0]}.")
        self.conflicts += [Conflict("task", id, f"Task {id} {it}") for it in choices]
        return Task(id, subjects[-1], "\n\n".join(filter(None, descriptions)), ranked[0])

    def _link(self, edges: list[tuple[str, str]]) -> None:
        """Add the dependencies, oldest first, but for those that would close a cycle."""
        graph: dict[str, list[str]] = {id: [] for id in self.tasks}
        awaited: set[str] = set()
        for id, blocker in edges:
            if id not in graph or blocker not in graph:
                raise ValueError("a dependency names a task that does not exist")
            if id == blocker or (id in awaited and _reaches(graph, blocker, id)):
                self._dropped.add((id, blocker))
                message = f"Task {id} no longer waits for {blocker}, as that would be a cycle."
                self.conflicts.append(Conflict("cycle", id, message))
            else:
                graph[id].append(blocker)
                awaited.add(blocker)
        for id in (it for it, blockers in graph.items() if blockers):
            self.tasks[id] = replace(self.tasks[id], blocked_by=tuple(graph[id]))


def _entry(key: str, stored: object) -> _Entry:
    match stored:
        case [str(id), str(field), str(value), int(at)] if id.isalnum() and 0 <= at < 1 << 62:
            if field in (*_FIELDS, "created", "blocked_by"):
                return _Entry(at, id, field, value, key)
    raise ValueError("it has an entry of an unknown kind")


def _reaches(graph: dict[str, list[str]], start: str, goal: str) -> bool:
    reached, todo = {start}, [start]
    while todo and goal not in reached:
        new = set(graph[todo.pop()]) - reached
        reached |= new
        todo += new
    return goal in reached


class ReplicaTasks:
    """The `TaskStore` of a replica. Its ids are random, so that tasks made apart differ."""

    def __init__(self, file: StateFile) -> None:
        self._file = file

    async def read(self) -> Sequence[Task]:
        """Every task, oldest first."""
        return tuple((await run_in_thread(self._load, abandon=False)).tasks.values())

    async def create(
        self, subject: str, description: str = "", blocked_by: Sequence[str] = (), /
    ) -> Task:
        """Add a pending task."""
        id = "t" + "".join(secrets.choice(_ID_CHARACTERS) for _ in range(9))
        return await self._write(
            lambda tasks: new_task(tasks, id, subject, description, blocked_by)
        )

    async def update(self, id: str, change: TaskChange, /) -> Task:
        """Change a task, and return it as it now is."""
        return await self._write(lambda tasks: changed_task(tasks, id, change))

    async def revision(self) -> Hashable:
        """The file's size and times, and its start, which has the checksum of the snapshot."""
        with self._file.failures():
            if not self._file.path.is_file():
                return None
            status = self._file.path.stat()
            with self._file.path.open("rb", buffering=0) as file:
                return status.st_size, status.st_mtime_ns, file.read(64)

    def _load(self) -> TaskList:
        with self._file.failures():
            return TaskList(load(self._file.read().tasks))

    async def _write(self, edit: Callable[[dict[str, Task]], Task]) -> Task:
        def write() -> Task:
            with self._file.locked():
                listed = self._load()
                task = edit(listed.tasks)
                if any("\ud800" <= it <= "\udfff" for it in task.subject + task.description):
                    raise TaskError("A task's text cannot hold a lone surrogate.")
                if task != listed.tasks.get(task.id):
                    listed.write(task)
                    self._file.write(Bundle(tasks=dump(listed.doc)))
            return task

        return await run_in_thread(write, abandon=False)


def merge_tasks(file: StateFile, snapshots: Sequence[bytes]) -> list[Conflict]:
    """Add other lists to the one in a file. Gives the conflicts that are new here."""
    if not any(snapshots):
        return []
    with file.locked(), file.failures():
        own = file.read().tasks
        known, merged = TaskList(load(own)).conflicts, TaskList(load(own, *snapshots))
        file.write(Bundle(tasks=dump(merged.doc)))
    return [it for it in merged.conflicts if it not in known]

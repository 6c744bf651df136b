"""What a task list may hold, and how it changes. There is no I/O here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import get_args

from lite_agent.sdk.tasks.store import Task, TaskChange, TaskError, TaskStatus

MAX_SUBJECT = 500
MAX_DESCRIPTION = 50_000


def find(tasks: Mapping[str, Task], id: str) -> Task:
    """The task with this id."""
    if id not in tasks:
        raise TaskError(f"There is no task {id[:80]!r}.")
    return tasks[id]


def waits_for(tasks: Mapping[str, Task], task: Task) -> list[str]:
    """The ids of the open tasks that block a task."""
    return [id for id in task.blocked_by if id in tasks and tasks[id].is_open]


def new_task(
    tasks: Mapping[str, Task], id: str, subject: str, description: str, blocked_by: Sequence[str], /
) -> Task:
    """The task for a store's `create` to write, or `TaskError`. `tasks` is the list, by id."""
    if isinstance(blocked_by, str):
        raise TaskError(f"blocked_by is a list of ids: write [{blocked_by!r}].")
    change = TaskChange(subject=subject, description=description, add_blocked_by=tuple(blocked_by))
    return _changed(tasks, Task(id, ""), change)


def changed_task(tasks: Mapping[str, Task], id: str, change: TaskChange, /) -> Task:
    """The task for a store's `update` to write, or `TaskError`. `tasks` is the list, by id."""
    return _changed(tasks, find(tasks, id), change)


def _changed(tasks: Mapping[str, Task], task: Task, change: TaskChange) -> Task:
    for id in (*change.add_blocked_by, *change.remove_blocked_by):
        find(tasks, id)
    blockers = dict.fromkeys((*task.blocked_by, *change.add_blocked_by))
    removed = set(change.remove_blocked_by)
    after = replace(
        task,
        subject=task.subject if change.subject is None else change.subject,
        description=task.description if change.description is None else change.description,
        status=change.status or task.status,
        blocked_by=tuple(id for id in blockers if id not in removed),
    )
    _check_values(change)
    if change.add_blocked_by:
        check_dependencies({**tasks, after.id: after})
    advances = after.status != task.status and after.status in ("in_progress", "completed")
    if advances and (waiting := waits_for(tasks, after)):
        raise TaskError(
            f"Task {task.id} waits for {', '.join(waiting)}. Complete or cancel what it waits for, "
            "or remove the dependency."
        )
    return after


def check_dependencies(tasks: Mapping[str, Task]) -> None:
    """Refuse a dependency on an unknown task, and a cycle."""
    graph = {task.id: task.blocked_by for task in tasks.values() if task.blocked_by}
    for id, blockers in graph.items():
        if unknown := [it for it in blockers if it not in tasks]:
            raise TaskError(f"Task {id} waits for {unknown[0][:80]!r}, which does not exist.")
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        shown = cycle if len(cycle) <= 20 else [*cycle[:10], "...", *cycle[-9:]]
        raise TaskError(
            f"Tasks cannot wait for each other in a cycle: {' -> '.join(shown)}."
        ) from None


def _check_values(change: TaskChange) -> None:
    if change.status not in (None, *get_args(TaskStatus)):
        raise TaskError(f"{change.status!r} is no status; use one of {get_args(TaskStatus)}.")
    if change.subject is not None and not change.subject.strip():
        raise TaskError("A task needs a subject.")
    if len(change.subject or "") > MAX_SUBJECT:
        raise TaskError(f"A subject has at most {MAX_SUBJECT} characters; use the description.")
    if len(change.description or "") > MAX_DESCRIPTION:
        raise TaskError(f"A description has at most {MAX_DESCRIPTION:,} characters.")

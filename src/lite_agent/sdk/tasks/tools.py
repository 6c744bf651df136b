"""The four tools of a task list. They answer in JSON, which a program can use as well."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from lite_agent.core import StorageError, Tool, ToolError
from lite_agent.sdk.reach import CHANGES, READS
from lite_agent.sdk.tasks.rules import find, waits_for
from lite_agent.sdk.tasks.store import Task, TaskChange, TaskStatus, TaskStore
from lite_agent.strategies.function_tool import tool

PAGE = 100


def _as_id(value: object) -> object:
    """Models write the id "3" as 3 and as "#3" too."""
    return str(value).strip().removeprefix("#") if type(value) in (int, str) else value


Id = Annotated[str, BeforeValidator(_as_id)]


def task_tools(store: TaskStore) -> list[Tool]:
    """The tools on a store. Those that write are sequential, so ids follow the calls' order."""
    tools = _Tools(store)
    return [tools.task_create, tools.task_update, tools.task_get, tools.task_list]


class _Tools:
    def __init__(self, store: TaskStore) -> None:
        self._store = store

    async def _read(self) -> dict[str, Task]:
        with _as_tool_errors():
            return {task.id: task for task in await self._store.read()}

    @tool(sequential=True, security=CHANGES)
    async def task_create(
        self, subject: str, description: str = "", blocked_by: tuple[Id, ...] = ()
    ) -> dict[str, Any]:
        """Add a task to the project's list, which outlasts this session. For work of many steps.

        Args:
            subject: What is to be done, in one line.
            description: What someone who takes it over has to know.
            blocked_by: The ids of tasks that must be finished first.
        """
        with _as_tool_errors():
            return _summary(await self._store.create(subject, description, blocked_by))

    @tool(sequential=True, security=CHANGES)
    async def task_update(
        self,
        id: Id,
        status: TaskStatus | None = None,
        subject: str | None = None,
        description: str | None = None,
        add_blocked_by: tuple[Id, ...] = (),
        remove_blocked_by: tuple[Id, ...] = (),
    ) -> dict[str, Any]:
        """Change a task. Mark it in_progress when you begin, and completed as soon as it is done.

        Args:
            id: The task's id.
            status: The new status; cancelled if it is no longer needed.
            subject: A new subject.
            description: A new description.
            add_blocked_by: The ids of further tasks that must be finished first.
            remove_blocked_by: The ids of tasks that it need not wait for after all.
        """
        change = TaskChange(
            subject=subject,
            description=description,
            status=status,
            add_blocked_by=add_blocked_by,
            remove_blocked_by=remove_blocked_by,
        )
        with _as_tool_errors():
            return _summary(await self._store.update(id, change))

    @tool(idempotent=True, security=READS)
    async def task_get(self, id: Id) -> dict[str, Any]:
        """Get a task with its description, and the ids of the tasks that it blocks."""
        tasks = await self._read()
        task = find(tasks, id)
        blocks = [it.id for it in tasks.values() if id in it.blocked_by]
        details = {"description": task.description, "blocks": blocks}
        return _summary(task) | details | {"ready": _is_ready(tasks, task)}

    @tool(idempotent=True, security=READS)
    async def task_list(
        self,
        status: TaskStatus | Literal["open", "ready"] | None = None,
        offset: Annotated[int, Field(ge=0)] = 0,
    ) -> dict[str, Any]:
        """List the project's tasks, open ones first, up to 100 at a time.

        Args:
            status: Only these. Open is pending or in_progress; ready is pending and not blocked.
            offset: How many to skip.
        """
        tasks = await self._read()
        rows = [
            _summary(task) | {"ready": _is_ready(tasks, task)}
            for task in sorted(tasks.values(), key=lambda it: not it.is_open)
            if status in (None, task.status)
            or (status == "open" and task.is_open)
            or (status == "ready" and _is_ready(tasks, task))
        ]
        return {"total": len(rows), "tasks": rows[offset : offset + PAGE]}


def _summary(task: Task) -> dict[str, Any]:
    summary = {key: getattr(task, key) for key in ("id", "subject", "status", "blocked_by")}
    return summary | ({"on_hold": True} if task.on_hold else {})


def _is_ready(tasks: Mapping[str, Task], task: Task) -> bool:
    return task.status == "pending" and not task.on_hold and not waits_for(tasks, task)


@contextmanager
def _as_tool_errors() -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        raise ToolError(str(error)) from error

"""Beads' issues as tasks. There is no I/O here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pydantic import AwareDatetime, BaseModel, ConfigDict

from lite_agent.sdk.tasks import Task, TaskError, TaskStatus

_MAX_TITLE_BYTES = 500
_MAX_DESCRIPTION_BYTES = 65_535


class Record(BaseModel):
    """Something that `bd` prints. Keys that are not needed are ignored."""

    model_config = ConfigDict(defer_build=True)


class _Dependency(Record):
    depends_on_id: str
    type: str


class Issue(Record):
    """An issue, as `bd list`, `bd ready` and `bd create` print it."""

    id: str
    title: str
    created_at: AwareDatetime
    description: str = ""
    status: str = "open"
    close_reason: str = ""
    dependencies: list[_Dependency] | None = None


def as_tasks(issues: Sequence[Issue]) -> dict[str, Task]:
    """The tasks by id. Links that do not block, or that lead out of the list, are left out."""
    ids = {issue.id for issue in issues}
    tasks = {}
    for issue in issues:
        blockers = {it.depends_on_id for it in issue.dependencies or () if it.type == "blocks"}
        tasks[issue.id] = Task(
            issue.id, issue.title, issue.description, _status(issue), tuple(sorted(blockers & ids))
        )
    return tasks


def _status(issue: Issue) -> TaskStatus:
    if issue.status == "closed":
        cancelled = issue.close_reason.lower().startswith(("cancelled", "canceled"))
        return "cancelled" if cancelled else "completed"
    return "in_progress" if issue.status in ("in_progress", "hooked") else "pending"


def is_blocked(tasks: Mapping[str, Task], task: Task) -> bool:
    """Whether it waits for a task that is open."""
    return any(tasks[id].is_open for id in task.blocked_by)


def check_text(task: Task) -> None:
    """Refuse what Beads cannot hold, before any part of a change is made."""
    for name, text, limit in (
        ("subject", task.subject, _MAX_TITLE_BYTES),
        ("description", task.description, _MAX_DESCRIPTION_BYTES),
    ):
        if any(it == "\0" or "\ud800" <= it <= "\udfff" for it in text):
            raise TaskError(f"In Beads, a {name} cannot hold a NUL or a lone surrogate.")
        if len(text.encode()) > limit:
            raise TaskError(f"In Beads, a {name} has at most {limit:,} bytes of UTF-8.")

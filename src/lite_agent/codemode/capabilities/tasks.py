"""`tasks`: the SDK's task list."""

from __future__ import annotations

from pathlib import Path

from lite_agent.codemode.capability import Capability
from lite_agent.sdk import Tasks
from lite_agent.sdk.tasks import default_path


def tasks_capability(tasks: Tasks | None = None) -> Capability:
    """A task list: by default, the one that `create_agent` uses for the current folder."""
    tasks = tasks or Tasks(default_path(Path.cwd()))
    return Capability(
        "tasks",
        "The project's task list. A task is {id, subject, status, blocked_by}; "
        "list gives {total, tasks}.",
        {it.name.removeprefix("task_"): it for it in tasks.tools},
        resources=[tasks],
    )

"""What a store of tasks is made with. The layer itself is `lite_agent.sdk.Tasks`."""

from lite_agent.sdk.tasks.file import default_path
from lite_agent.sdk.tasks.rules import changed_task, new_task
from lite_agent.sdk.tasks.store import Task, TaskChange, TaskError, TaskStatus, TaskStore

__all__ = [
    "Task",
    "TaskChange",
    "TaskError",
    "TaskStatus",
    "TaskStore",
    "changed_task",
    "default_path",
    "new_task",
]

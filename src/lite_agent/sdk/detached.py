"""A subagent in the background.

No run of its parent's is there to carry it, so it has the parent's gates as layers of its own, and
keeps its log in memory until it is handed over.
"""

from __future__ import annotations

from typing import Any

from lite_agent.agent import Agent, SubagentLog
from lite_agent.core import Context, Event, RunResult, ToolContext, Usage
from lite_agent.sdk.background import Job
from lite_agent.sdk.files import Files
from lite_agent.strategies import MemoryCheckpointer


def guarded(child: Agent, parent: Context[Any]) -> Agent:
    """The child, inside those of the parent's layers that have a say in tool calls."""
    gates = [
        layer
        for layer in parent.middleware
        if (hasattr(layer, "wrap_tool_call") or hasattr(layer, "before_tool"))
        and layer not in child.middleware
    ]
    return child.variant(middleware=[*child.middleware, *gates], checkpointer=None)


class Detached:
    """One child's run, and the layer that watches it."""

    def __init__(self, parent: ToolContext[Any], child: Agent, id: str, kind: str) -> None:
        self.kind = kind
        self._id = id
        self._session_id = f"{parent.session_id}/{id}"
        self._deps = parent.deps
        self._handler_lock = parent.scratch["handler_lock"]
        self._store = MemoryCheckpointer()
        layers = [*guarded(child, parent).middleware, self]
        self._agent = child.variant(middleware=layers, checkpointer=self._store)
        self._job: Job | None = None
        self._spent: dict[str, Usage] = {}

    async def run(self, prompt: str, job: Job) -> RunResult[str]:
        """Do the task, with a line in the job's output for each call."""
        self._job = job
        return await self._agent.send(prompt, session_id=self._session_id, deps=self._deps)

    def before_agent(self, ctx: Context[Any]) -> None:
        """Take turns with the others at asking a person."""
        ctx.scratch["handler_lock"] = self._handler_lock

    def on_event(self, ctx: Context[Any], event: Event) -> None:
        """Keep track."""
        if event.type == "tool_use" and self._job:
            self._job.output.write(f"{self._id} calls {event.call.name}\n")
        elif event.type in ("done", "error"):
            self._spent = dict(ctx.usage_by_model)

    async def hand_over(self, parent: Context[Any]) -> bool:
        """Move the log, the usage and the undo records to the parent. False if it never ran."""
        entries = await self._store.read(self._session_id)
        if not entries:
            return False
        await SubagentLog(parent, self._id).append(self._session_id, entries, 0)
        for record in (await self._agent.state(self._session_id)).entries(Files.UNDO):
            parent.append(Files.UNDO, record)
        for model, usage in self._spent.items():
            parent.spend(model, usage)
        await self._store.delete(self._session_id)
        return True

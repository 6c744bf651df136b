"""A subagent in the background.

No run of its parent's is there to carry it, so it has the parent's gates as layers of its own, and
keeps its log in memory until it is handed over.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from functools import partial
from operator import sub
from typing import Any

from lite_agent.agent import Agent
from lite_agent.agent.subagent_log import SubagentLog
from lite_agent.core import Context, Event, RunResult, ToolContext, Usage
from lite_agent.sdk.background import Background, Job, Status
from lite_agent.sdk.files import Files
from lite_agent.sdk.pool import pooled
from lite_agent.sdk.reports import KIND, Report, note_of, overall, summary
from lite_agent.sdk.tree import WORKS_FOR, session_of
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


async def start_job(
    ctx: ToolContext[Any], children: Sequence[Detached], background: Background, at_once: int
) -> Job:
    """Run children as one job. Their logs join the parent's when its result is told."""
    reports = {it.id: Report(it.id, "cancelled", "") for it in children}

    async def one(job: Job, child: Detached) -> None:
        try:
            reports[child.id] = Report.of(child.id, await child.run(job))
        except Exception as error:
            reports[child.id] = Report.of_error(child.id, error)

    async def work(job: Job) -> tuple[Status, str]:
        try:
            await pooled(children, partial(one, job), at_once)
        finally:  # what was finished before a kill is told too
            job.summary = summary([*reports.values()])
        return overall([*reports.values()]), job.summary

    async def hand_over(parent: Context[Any]) -> None:
        for child in children:
            await child.hand_over(parent)

    job = await background._start(ctx, children[0].prompt, work)
    job.on_delivery = hand_over
    return job


class Detached:
    """One child's run, and the layer that watches it."""

    def __init__(
        self,
        parent: ToolContext[Any],
        child: Agent,
        id: str,
        kind: str,
        prompt: str,
        background: Background,
    ) -> None:
        self.id, self.prompt = id, prompt
        self._kind = kind
        self._parent = parent
        self._background = background
        self._session_id = f"{parent.session_id}/{id}"
        self._store = MemoryCheckpointer()
        layers = [self, background, *guarded(child, parent).middleware]
        self._agent = child.variant(middleware=layers, checkpointer=self._store)
        self._job: Job | None = None
        self._spent: dict[str, Usage] = {}  # by this child alone
        self._borrowed: dict[str, Usage] = {}  # by the others, and counted in this child's run
        self._peers: list[Detached] = parent.scratch.setdefault(Detached, [])
        self._peers.append(self)

    async def run(self, job: Job) -> RunResult[str]:
        """Do the task, with a line in the job's output for each call. Its own jobs end with it."""
        self._job = job
        deps = self._parent.deps
        try:
            return await self._agent.send(self.prompt, session_id=self._session_id, deps=deps)
        finally:
            await self._background._discard(self._session_id)

    def before_agent(self, ctx: Context[Any]) -> None:
        """Work for the parent's session, and take turns with the others at asking a person."""
        ctx.scratch[WORKS_FOR] = session_of(self._parent)
        ctx.scratch["handler_lock"] = self._parent.scratch["handler_lock"]

    def on_event(self, ctx: Context[Any], event: Event) -> None:
        """Keep track, and pass the event on."""
        if event.type == "tool_use" and self._job:
            self._job.output.write(f"{self.id} calls {event.call.name}\n")
        elif event.type == "turn_start":
            self._borrow(ctx)
        elif event.type in ("model_call_end", "turn_end", "done", "error"):
            self._spent = _less(ctx.usage_by_model, self._borrowed)
        listener = self._background._on_subagent_event
        if listener and event.type not in ("done", "error"):
            listener(replace(event, agent_id=event.agent_id or f"{self._kind}:{self.id}"))

    def _borrow(self, ctx: Context[Any]) -> None:
        """Count here what the parent's run and its other children have used, for a budget."""
        others = dict(self._parent.usage_by_model)
        for peer in self._peers:
            if peer is self:
                continue
            for model, usage in peer._spent.items():
                others[model] = others.get(model, Usage()) + usage
        for model, usage in _less(others, self._borrowed).items():
            ctx.spend(model, usage)
        self._borrowed = others

    async def hand_over(self, parent: Context[Any]) -> None:
        """Move the log, the usage and the undo records to the parent, if they are still here."""
        entries = await self._store.read(self._session_id)
        if not entries:
            return
        await SubagentLog(parent, self.id).append(self._session_id, entries, 0)
        records = (await self._agent.state(self._session_id)).entries(Files.UNDO)
        for record in records:  # nothing is awaited from here on, so an abort cannot repeat it
            parent.append(Files.UNDO, {**record, "late": True})
        for model, usage in self._spent.items():
            parent.spend(model, usage)
        if parent.run_id == self._parent.run_id:
            self._spent = {}  # its peers now find this in the parent's usage
        self._store = MemoryCheckpointer()
        self._agent = self._agent.variant(middleware=(), checkpointer=None)
        parent.append(KIND, note_of(self.id, self._kind, detached=True))


def _less(now: Mapping[str, Usage], then: Mapping[str, Usage]) -> dict[str, Usage]:
    """What each model has used since, if anything."""
    more = {}
    for model, usage in now.items():
        if usage != (before := then.get(model, Usage())):
            more[model] = Usage(*map(sub, astuple(usage), astuple(before)))
    return more

"""Subagents that work in the background, as one job."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from lite_agent.agent import Agent
from lite_agent.core import Context, Event, RunResult, ToolContext
from lite_agent.sdk.background import Background, Job, Status
from lite_agent.sdk.pool import pooled
from lite_agent.sdk.reports import Report, overall, summary


@dataclass(frozen=True, slots=True)
class Assignment:
    """A subagent and its task."""

    id: str
    kind: str
    agent: Agent
    prompt: str


async def start_job(
    ctx: ToolContext[Any], assignments: Sequence[Assignment], background: Background, at_once: int
) -> Job:
    """Start the subagents, `at_once` at a time. The job holds the session until it ends."""
    job = await background._add_job(ctx, assignments[0].prompt)
    reports = {it.id: Report(it.id, "cancelled", "") for it in assignments}

    async def one(ctx: ToolContext[Any], task: Assignment) -> None:
        layers = [_Progress(task.id, job), background, *task.agent.middleware]
        child = task.agent.variant(middleware=layers, checkpointer=None)
        try:
            result = await child.delegate(ctx, task.prompt, name=task.kind, conversation=task.id)
            assert isinstance(result, RunResult), "nothing waits for a background subagent"
            reports[task.id] = Report.of(task.id, result)
        except Exception as error:
            reports[task.id] = Report.of_error(task.id, error)
        finally:  # its own jobs end with it
            await background._discard(f"{ctx.session_id}/{task.id}")

    async def work(ctx: ToolContext[Any], job: Job) -> tuple[Status, str]:
        try:
            await pooled(assignments, partial(one, ctx), at_once)
        finally:  # what was finished before a kill is told too
            job.summary = summary([*reports.values()])
        status = overall([*reports.values()])
        await background._note_outcome(ctx, job, status)
        return status, job.summary

    ctx.start_background(lambda ctx: background._work(job, partial(work, ctx)))
    return job


@dataclass(frozen=True, slots=True)
class _Progress:
    """A layer that writes a line to the job's output for each of a subagent's calls."""

    id: str
    job: Job

    def on_event(self, ctx: Context[Any], event: Event) -> None:
        if event.type == "tool_use":
            self.job.output.write(f"{self.id} calls {event.call.name}\n")

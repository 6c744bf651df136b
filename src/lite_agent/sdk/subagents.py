"""The `agent` tool: subagents, alone or in batches, in the foreground or detached."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import anyio

from lite_agent.agent import Agent
from lite_agent.core import (
    ConfigError,
    LiteAgentError,
    ModelProvider,
    ModelSettings,
    Pending,
    RunResult,
    Security,
    Tool,
    ToolCallCodec,
    ToolContext,
    ToolError,
)
from lite_agent.core.events import Diagnostic
from lite_agent.core.resources import close_all
from lite_agent.sdk.background import Background, Job, Status
from lite_agent.sdk.definitions import AgentDefinition
from lite_agent.sdk.detached import Detached, guarded
from lite_agent.strategies import resolve_model, tool

_KIND = "subagent"
_LARGEST_BATCH = 100
_GENERAL = AgentDefinition("general-purpose", "Any task that can be handed over whole.")
_BRIEF = "Another agent gave you this task. Your last message is all that it will see: be complete."


@dataclass
class Task:
    """One task of a batch."""

    prompt: str
    agent: str = _GENERAL.name


@dataclass(frozen=True, slots=True)
class Report:
    """How a subagent ended."""

    id: str
    status: Status
    output: str

    @classmethod
    def of(cls, id: str, result: RunResult[Any]) -> Report:
        """Judge a run."""
        match result.stop_reason:
            case "stop":
                return cls(id, "completed", result.text)
            case "aborted":
                return cls(id, "cancelled", result.text)
            case "suspended":
                advice = f"It waits for the user. Call `agent` with resume={id!r} and no prompt."
                return cls(id, "suspended", advice)
        return cls(id, "failed", f"It ended early ({result.stop_reason}). {result.text}".strip())


def overall(reports: Sequence[Report]) -> Status:
    """How a batch ended."""
    statuses = {report.status for report in reports}
    if len(statuses) == 1:
        return statuses.pop()
    return "partial" if "completed" in statuses else "failed"


class Subagents:
    """Lets a model hand tasks to agents with conversations of their own.

    A child gets those of `tools` that its definition names, and `middleware` for its model calls.
    Its tool calls pass the layers of the agent that called it. A definition's model is a key of
    `models`, or with `named_models` a "provider:model" string.
    """

    def __init__(
        self,
        model: ModelProvider | str,
        tools: Iterable[Tool] = (),
        *,
        definitions: Iterable[AgentDefinition] = (),
        models: Mapping[str, ModelProvider | str] | None = None,
        named_models: bool = True,
        system: Callable[[], str] | str = "",
        middleware: Iterable[object] = (),
        codec: ToolCallCodec | None = None,
        settings: ModelSettings | None = None,
        background: Background | None = None,
        max_turns: int = 50,
        max_depth: int = 2,
        pool: int = 5,
    ) -> None:
        if min(max_depth, pool) < 1:
            raise ConfigError("max_depth and pool must be at least 1.")
        self.definitions = {it.name: it for it in (_GENERAL, *definitions)}
        given = {**(models or {}), "inherit": model}
        self._models = {
            k: resolve_model(it) if isinstance(it, str) else it for k, it in given.items()
        }
        self._named_models = named_models
        self._offered, self._layers = list(tools), list(middleware)
        self._system, self._background = system, background
        self._options: dict[str, Any] = {
            "codec": codec,
            "settings": settings,
            "max_turns": max_turns,
        }
        self._max_depth, self._pool = max_depth, pool
        self._children: dict[tuple[str, int], Agent] = {}
        self.tools: list[Tool] = [self._tool(depth=1)]

    @property
    def prompt(self) -> str:
        """The kinds of subagent, for a system prompt."""
        kinds = [f"- {name}: {it.description}" for name, it in sorted(self.definitions.items())]
        return "\n".join(["Kinds of subagent for the `agent` tool:", *kinds])

    def _tool(self, depth: int) -> Tool:
        async def agent(
            ctx: ToolContext[Any],
            prompt: str | None = None,
            agent: str = _GENERAL.name,
            batch: list[Task] | None = None,
            resume: str | None = None,
            background: bool = False,
        ) -> object:
            """Hand a task to a subagent, which sees nothing of this conversation.

            Args:
                prompt: The whole task.
                agent: The kind of subagent.
                batch: Several tasks to be done at once, in place of `prompt`.
                resume: The id of an earlier subagent, to go on with its conversation.
                background: Go on while it works; you are told when it ends.
            """
            if resume is not None:
                if batch or background:
                    raise ToolError("`resume` goes with `prompt` alone.")
                return _answer([await self._resume(ctx, resume, prompt, depth)], single=True)
            tasks = self._checked(prompt, agent, batch)
            ids = [f"agent_{ctx.idempotency_key[:8]}_{n}" for n in range(len(tasks))]
            if background:
                return await self._detach(ctx, dict(zip(ids, tasks, strict=True)), depth)
            pairs = zip(ids, tasks, strict=True)
            steps = [partial(self._begin, ctx, id, task, depth) for id, task in pairs]
            return _answer(await self._pooled(steps), single=batch is None)

        inward = Security(network="none", filesystem="none", effects="none")  # its calls are judged
        made = tool(agent, resumable=True, security=inward)
        kinds = ", ".join(sorted(self.definitions))
        return tool(made, description=f"{made.description} The kinds are: {kinds}.")

    def _checked(self, prompt: str | None, kind: str, batch: list[Task] | None) -> list[Task]:
        tasks = batch or [Task(prompt or "", kind)]
        if (prompt and batch) or not all(task.prompt.strip() for task in tasks):
            raise ToolError("Give either `prompt`, or `batch` with a prompt for each task.")
        if len(tasks) > _LARGEST_BATCH:
            raise ToolError(f"A batch has {_LARGEST_BATCH} tasks at most.")
        if unknown := {task.agent for task in tasks} - self.definitions.keys():
            raise ToolError(f"There is no subagent {min(unknown)!r}. {self.prompt}")
        return tasks

    async def _pooled(self, steps: Sequence[Callable[[], Any]]) -> list[Any]:
        outcomes: list[Any] = [None] * len(steps)
        queue = iter(enumerate(steps))

        async def worker() -> None:
            for index, step in queue:
                outcomes[index] = await step()

        async with anyio.create_task_group() as workers:
            for _ in steps[: self._pool]:
                workers.start_soon(worker)
        return outcomes

    async def _begin(self, ctx: ToolContext[Any], id: str, task: Task, depth: int) -> object:
        note = {"v": 1, "id": id, "agent": task.agent, "detached": False}
        if note not in ctx.entries(_KIND):
            ctx.append(_KIND, note)
        return await self._run(ctx, self._child(ctx, task.agent, depth), task.prompt, note)

    async def _resume(
        self, ctx: ToolContext[Any], id: str, prompt: str | None, depth: int
    ) -> object:
        note = next((it for it in ctx.entries(_KIND) if it["id"] == id), None)
        if note is None or note["agent"] not in self.definitions:
            raise ToolError(f"There is no subagent {id!r} that has ended in this session.")
        child = self._child(ctx, note["agent"], depth)
        return await self._run(
            ctx, guarded(child, ctx) if note["detached"] else child, prompt, note
        )

    async def _run(
        self, ctx: ToolContext[Any], child: Agent, prompt: str | None, note: Mapping[str, Any]
    ) -> Report | Pending:
        id, busy = note["id"], ctx.scratch.setdefault(self, set())
        if id in busy:
            return Report(id, "failed", "It is at work on another task.")
        busy.add(id)
        try:
            result = await child.delegate(
                ctx, prompt, name=note["agent"], conversation=id, relay_calls=not note["detached"]
            )
        except Exception as error:
            await ctx.flush()  # if it is the session's log that failed, so does the run
            return Report(id, "failed", f"{type(error).__name__}: {error}")
        finally:
            busy.remove(id)
        return result if isinstance(result, Pending) else Report.of(id, result)

    async def _detach(self, ctx: ToolContext[Any], tasks: Mapping[str, Task], depth: int) -> str:
        if self._background is None or depth > 1:
            raise ToolError("A subagent cannot run in the background here.")
        children = {
            id: Detached(ctx, self._child(ctx, task.agent, depth), id, task.agent)
            for id, task in tasks.items()
        }

        async def one(job: Job, id: str) -> Report:
            try:
                return Report.of(id, await children[id].run(tasks[id].prompt, job))
            except Exception as error:
                return Report(id, "failed", f"{type(error).__name__}: {error}")

        async def work(job: Job) -> tuple[Status, str]:
            reports = await self._pooled([partial(one, job, id) for id in tasks])
            return overall(reports), "\n\n".join(map(_told, reports))

        async def bring_home(parent: Any) -> None:
            for id, child in children.items():
                if await child.hand_over(parent):
                    parent.append(_KIND, {"v": 1, "id": id, "agent": child.kind, "detached": True})

        job = await self._background.start(ctx, next(iter(tasks.values())).prompt, work)
        job.on_delivery = bring_home
        return f"It runs in the background, as {job.id}."

    def _child(self, ctx: ToolContext[Any], kind: str, depth: int) -> Agent:
        if (kind, depth) not in self._children:
            definition = self.definitions[kind]
            tools = [*self._offered, *([self._tool(depth + 1)] if depth < self._max_depth else [])]
            if definition.tools is not None:
                tools = [it for it in tools if it.name in definition.tools]
            self._children[kind, depth] = Agent(
                self._model(ctx, definition),
                system=partial(self._brief, definition),
                tools=tools,
                middleware=self._layers,
                **self._options,
            )
        return self._children[kind, depth]

    def _brief(self, definition: AgentDefinition, ctx: object) -> str:
        shared = self._system if isinstance(self._system, str) else self._system()
        return "\n\n".join(filter(None, [shared, definition.prompt, _BRIEF]))

    def _model(self, ctx: ToolContext[Any], definition: AgentDefinition) -> ModelProvider:
        name = definition.model or "inherit"
        if name not in self._models and ":" in name and self._named_models:
            try:
                self._models[name] = resolve_model(name)
            except LiteAgentError as error:
                raise ToolError(
                    f"The model of {definition.name!r} cannot be used: {error}"
                ) from error
        if name not in self._models:
            message = f"{definition.name} asks for the model {name!r}, which is not configured."
            ctx.publish(Diagnostic("unknown_model", f"{message} It uses its parent's."))
        return self._models.get(name, self._models["inherit"])

    async def aclose(self) -> None:
        """Close the children's models."""
        await close_all(self._models.values())


def _answer(outcomes: Sequence[Any], *, single: bool) -> object:
    if waiting := [it for it in outcomes if isinstance(it, Pending)]:
        return waiting[0]
    if not single:
        return {"status": overall(outcomes), "results": list(map(asdict, outcomes))}
    if outcomes[0].status != "completed":
        raise ToolError(_told(outcomes[0]))
    return _told(outcomes[0])


def _told(report: Report) -> str:
    return f"{report.output}\n[subagent {report.id}: {report.status}]".lstrip()

"""The `agent` tool: subagents, alone or in batches, in the foreground or detached."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from math import inf
from typing import Any

import anyio

from lite_agent.agent import Agent
from lite_agent.core import (
    ConfigError,
    LiteAgentError,
    ModelProvider,
    ModelSettings,
    Pending,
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
from lite_agent.sdk.reports import Report, answer, interruption, overall, summary
from lite_agent.strategies import resolve_model, tool

_KIND = "subagent"
_LARGEST_BATCH = 100
GENERAL = "general-purpose"
_GENERAL = AgentDefinition(GENERAL, "Any task that can be handed over whole.")
_BRIEF = "Another agent gave you this task. Your last message is all that it will see: be complete."


@dataclass
class Task:
    """One task of a batch."""

    prompt: str
    agent: str = _GENERAL.name


@dataclass(frozen=True, slots=True)
class _Reach:
    """How deep a subagent is, and the tools that it can have: no more than its parent has."""

    depth: int
    tools: frozenset[str]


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
        general_purpose: bool = True,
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
        kinds = [_GENERAL, *definitions] if general_purpose else definitions
        self.definitions = {it.name: it for it in {it.name.casefold(): it for it in kinds}.values()}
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
        self._children: dict[tuple[str, _Reach], Agent] = {}
        reach = _Reach(1, frozenset(it.name for it in self._offered))
        self.tools: list[Tool] = [self._tool(reach)] if self.definitions else []

    @property
    def prompt(self) -> str:
        """The kinds of subagent, for a system prompt."""
        kinds = [f"- {name}: {it.description}" for name, it in sorted(self.definitions.items())]
        return "\n".join(["Kinds of subagent for the `agent` tool:", *kinds])

    def _tool(self, reach: _Reach) -> Tool:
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
                return answer([await self._resume(ctx, resume, prompt, reach)], single=True)
            tasks = self._checked(prompt, agent, batch)
            ids = [f"agent_{ctx.idempotency_key[:8]}_{n}" for n in range(len(tasks))]
            by_id = dict(zip(ids, tasks, strict=True))
            # One that cannot be built fails the call before any other has begun.
            children = {id: self._child(ctx, task.agent, reach) for id, task in by_id.items()}
            if background:
                return await self._detach(ctx, by_id, children, reach)
            return await self._attend(ctx, by_id, children, single=not batch)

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

    async def _attend(
        self,
        ctx: ToolContext[Any],
        tasks: Mapping[str, Task],
        agents: Mapping[str, Agent],
        *,
        single: bool,
    ) -> object:
        outcomes: dict[str, Any] = {id: Report(id, "cancelled", "") for id in tasks}

        async def one(id: str) -> None:
            outcomes[id] = await self._begin(ctx, id, tasks[id], agents[id])

        try:
            await self._pooled([partial(one, id) for id in tasks])
        except anyio.get_cancelled_exc_class():
            # A cancelled scope cancels again at the next wait, so a last word loses nothing.
            is_abort = anyio.current_effective_deadline() == -inf
            waits = any(isinstance(it, Pending) for it in outcomes.values())
            if not is_abort or waits or "root_context" in ctx.scratch:
                raise
            raise interruption([*outcomes.values()], single=single) from None
        return answer([*outcomes.values()], single=single)

    async def _pooled(self, steps: Sequence[Callable[[], Awaitable[None]]]) -> None:
        queue = iter(steps)

        async def worker() -> None:
            for step in queue:
                await step()

        async with anyio.create_task_group() as workers:
            for _ in steps[: self._pool]:
                workers.start_soon(worker)

    async def _begin(self, ctx: ToolContext[Any], id: str, task: Task, child: Agent) -> object:
        note = {"v": 1, "id": id, "agent": task.agent, "detached": False}
        if note not in ctx.entries(_KIND):
            ctx.append(_KIND, note)
        return await self._run(ctx, child, task.prompt, note)

    async def _resume(
        self, ctx: ToolContext[Any], id: str, prompt: str | None, reach: _Reach
    ) -> object:
        note = next((it for it in ctx.entries(_KIND) if it["id"] == id), None)
        if note is None or note["agent"] not in self.definitions:
            raise ToolError(f"There is no subagent {id!r} that has ended in this session.")
        child = self._child(ctx, note["agent"], reach)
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

    async def _detach(
        self,
        ctx: ToolContext[Any],
        tasks: Mapping[str, Task],
        agents: Mapping[str, Agent],
        reach: _Reach,
    ) -> str:
        if self._background is None or reach.depth > 1:
            raise ToolError("A subagent cannot run in the background here.")
        children = {
            id: Detached(ctx, agents[id], id, task.agent, self._background)
            for id, task in tasks.items()
        }
        reports = {id: Report(id, "cancelled", "") for id in tasks}

        async def one(job: Job, id: str) -> None:
            try:
                reports[id] = Report.of(id, await children[id].run(tasks[id].prompt, job))
            except Exception as error:
                reports[id] = Report(id, "failed", f"{type(error).__name__}: {error}")

        async def work(job: Job) -> tuple[Status, str]:
            try:
                await self._pooled([partial(one, job, id) for id in tasks])
            finally:  # what was finished before a kill is told too
                job.summary = summary([*reports.values()])
            return overall([*reports.values()]), job.summary

        async def bring_home(parent: Any) -> None:
            for id, child in children.items():
                if await child.hand_over(parent):
                    parent.append(_KIND, {"v": 1, "id": id, "agent": child.kind, "detached": True})

        job = await self._background._start(ctx, next(iter(tasks.values())).prompt, work)
        job.on_delivery = bring_home
        return f"It runs in the background, as {job.id}."

    def _child(self, ctx: ToolContext[Any], kind: str, reach: _Reach) -> Agent:
        if (kind, reach) not in self._children:
            definition = self.definitions[kind]
            self._children[kind, reach] = Agent(
                self._model(ctx, definition),
                system=partial(self._brief, definition),
                tools=self._tools(ctx, definition, reach),
                middleware=self._layers,
                **self._options,
            )
        return self._children[kind, reach]

    def _tools(
        self, ctx: ToolContext[Any], definition: AgentDefinition, reach: _Reach
    ) -> list[Tool]:
        wanted = ("*",) if definition.tools is None else definition.tools
        known = ["agent", "read_spilled", *(it.name for it in self._offered)]
        if unknown := [it for it in wanted if not any(fnmatchcase(name, it) for name in known)]:
            message = f"{definition.name} asks for tools that it cannot have: {', '.join(unknown)}."
            ctx.publish(Diagnostic("unknown_tool", message))
        names = {name for name in known if any(fnmatchcase(name, it) for it in wanted)}
        below = _Reach(reach.depth + 1, reach.tools & names)
        tools = [it for it in self._offered if it.name in below.tools]
        delegates = "agent" in names and reach.depth < self._max_depth
        return [*tools, self._tool(below)] if delegates else tools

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

"""Building a subagent from its definition: its model, its tools and its system prompt."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from lite_agent.agent import Agent
from lite_agent.core import Context, LiteAgentError, ModelProvider, Tool, ToolError
from lite_agent.core.events import Diagnostic
from lite_agent.foundation.tasks import close_all
from lite_agent.sdk.definitions import AgentDefinition
from lite_agent.strategies import resolve_model

_BRIEF = "Another agent gave you this task. Your last message is all that it will see: be complete."


@dataclass(frozen=True, slots=True)
class Reach:
    """How deep a subagent is, and the tools that it can have: no more than its parent has."""

    depth: int
    tools: frozenset[str]


class Children:
    """Builds each kind of subagent when it is first asked for, and keeps it.

    `agent_tool` makes the tool by which a child delegates in its turn. `options` go to `Agent`.
    """

    def __init__(
        self,
        model: ModelProvider | str,
        tools: Sequence[Tool],
        *,
        models: Mapping[str, ModelProvider | str],
        named_models: bool,
        system: Callable[[], str] | str,
        max_depth: int,
        agent_tool: Callable[[Reach], Tool],
        **options: Any,
    ) -> None:
        self._models = {
            tier: resolve_model(it) if isinstance(it, str) else it
            for tier, it in {**models, "inherit": model}.items()
        }
        self._offered = tools
        self._named_models = named_models
        self._system = system
        self._max_depth = max_depth
        self._agent_tool = agent_tool
        self._options = options
        self._built: dict[tuple[str, Reach], Agent] = {}
        self.top = Reach(1, frozenset(it.name for it in tools))
        """The reach of the user's own agent's children."""

    def get(self, ctx: Context[Any], definition: AgentDefinition, reach: Reach) -> Agent:
        """The agent. What it asks for and cannot have is told to `ctx`, the first time."""
        key = definition.name, reach
        if key not in self._built:
            self._built[key] = Agent(
                self._model(ctx, definition),
                system=partial(self._brief, definition),
                tools=self._tools(ctx, definition, reach),
                **self._options,
            )
        return self._built[key]

    async def aclose(self) -> None:
        """Close the models."""
        await close_all(self._models.values())

    def _tools(self, ctx: Context[Any], definition: AgentDefinition, reach: Reach) -> list[Tool]:
        wanted = ("*",) if definition.tools is None else definition.tools
        known = ["agent", "read_spilled", *(it.name for it in self._offered)]
        if unknown := [it for it in wanted if not any(fnmatchcase(name, it) for name in known)]:
            message = f"{definition.name} asks for tools that it cannot have: {', '.join(unknown)}."
            ctx.publish(Diagnostic("unknown_tool", message))
        names = {name for name in known if any(fnmatchcase(name, it) for it in wanted)}
        below = Reach(reach.depth + 1, reach.tools & names)
        tools = [it for it in self._offered if it.name in below.tools]
        delegates = "agent" in names and reach.depth < self._max_depth
        return [*tools, self._agent_tool(below)] if delegates else tools

    def _brief(self, definition: AgentDefinition, ctx: object) -> str:
        shared = self._system if isinstance(self._system, str) else self._system()
        return "\n\n".join(filter(None, [shared, definition.prompt, _BRIEF]))

    def _model(self, ctx: Context[Any], definition: AgentDefinition) -> ModelProvider:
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

"""An agent as a tool of another."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lite_agent.core import Pending, Tool, ToolContext, ToolError, Traits
from lite_agent.foundation.frozen import frozen

if TYPE_CHECKING:
    from lite_agent.agent.agent import Agent


@frozen
class AgentTool:
    """Runs an agent on a prompt, in a conversation of its own."""

    agent: Agent[Any, Any]
    name: str
    description: str
    traits = Traits(resumable=True)

    @property
    def schema(self) -> Mapping[str, Any]:
        """One string."""
        about = "The whole task. The agent sees nothing of this conversation."
        prompt = {"type": "string", "description": about}
        return {"type": "object", "properties": {"prompt": prompt}, "required": ["prompt"]}

    @property
    def inner_tools(self) -> tuple[Tool, ...]:
        """The agent's tools, whose calls pass the caller's gates."""
        return self.agent.tools

    def validate(self, arguments: Mapping[str, Any], /) -> Mapping[str, Any]:
        """Demand a prompt that says something."""
        prompt = arguments.get("prompt")
        if not isinstance(prompt, str) or not prompt.strip():
            raise ToolError("Give the task as a string, in `prompt`.")
        return {"prompt": prompt}

    async def execute(self, ctx: ToolContext[Any], arguments: Mapping[str, Any], /) -> object:
        """Run the child, and give its output."""
        result = await self.agent.delegate(ctx, arguments["prompt"], name=self.name)
        if isinstance(result, Pending):
            return result
        if result.stop_reason != "stop":
            said = f" It last said: {result.text}" if result.text else ""
            raise ToolError(f"{self.name} ended early ({result.stop_reason}).{said}")
        return result.output

    async def aclose(self) -> None:
        """Close the agent."""
        await self.agent.aclose()

"""An agent as a tool of another."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lite_agent.agent.subagent_input import TextInput, TypedInput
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
    input: TextInput | TypedInput
    traits = Traits(resumable=True)

    @property
    def schema(self) -> Mapping[str, Any]:
        """The parameters of its input."""
        return self.input.schema

    @property
    def inner_tools(self) -> tuple[Tool, ...]:
        """The agent's tools, whose calls pass the caller's gates."""
        return self.agent.tools

    def validate(self, arguments: Mapping[str, Any], /) -> Mapping[str, Any]:
        """Check the input."""
        return self.input.validate(arguments)

    async def execute(self, ctx: ToolContext[Any], arguments: Mapping[str, Any], /) -> object:
        """Run the child, and give its output."""
        prompt = await self.input.prompt(ctx, arguments)
        result = await self.agent.delegate(ctx, prompt, name=self.name)
        if isinstance(result, Pending):
            return result
        if result.stop_reason != "stop":
            said = f" It last said: {result.text}" if result.text else ""
            raise ToolError(f"{self.name} ended early ({result.stop_reason}).{said}")
        return result.output

    async def aclose(self) -> None:
        """Close the agent."""
        await self.agent.aclose()

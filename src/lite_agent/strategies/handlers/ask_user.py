"""The tool by which a model asks its user."""

from __future__ import annotations

from typing import Any

from lite_agent.core import Answer, Deny, InputHandler, Tool, ToolContext, ToolError
from lite_agent.strategies.function_tool import tool


def ask_user(handler: InputHandler | None = None, *, expires_in: float | None = None) -> Tool:
    """Make the `ask_user` tool. What `handler` does not answer suspends the run."""

    @tool(name="ask_user", resumable=True, internal=True)
    async def ask(ctx: ToolContext[Any], question: str, options: list[str] | None = None) -> object:
        """Ask the user a question, when you cannot go on without the answer.

        Args:
            question: One clear question.
            options: Answers to choose from, if there are only a few. The user may give another.
        """
        if not question.strip():
            raise ToolError("The question is empty.")
        reply = await ctx.request_input(
            question, options or (), handler=handler, expires_in=expires_in
        )
        if isinstance(reply, Deny):
            raise ToolError(f"The user gave no answer. {reply.reason}".strip())
        return reply.value if isinstance(reply, Answer) else reply

    if aclose := getattr(handler, "aclose", None):
        vars(ask)["aclose"] = aclose  # an agent closes its tools, and knows of no handler
    return ask

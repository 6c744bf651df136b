"""Output by a tool call: `final_answer`, or `final_answer_<Member>` for each of a union's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from lite_agent.agent.output.choices import Choice
from lite_agent.core import ToolContext, ToolError, Traits, jsonable
from lite_agent.core.run.active_call import FinalOutput


class AnswerTool:
    """The tool by which a model gives one choice."""

    traits = Traits(idempotent=True, internal=True)

    def __init__(self, choice: Choice, *, is_alone: bool, is_named: bool) -> None:
        self.choice, self.schema = choice, choice.schema
        self._stored_name = choice.name if is_named else None
        self.name = "final_answer" if is_alone else f"final_answer_{choice.name}"
        self.description = "Give your final answer by calling this, once, when the work is done."
        if not is_alone:
            about = choice.schema.get("description", "")
            self.description += f" Choose it if the answer is: {choice.name}. {about}".rstrip()

    def validate(self, arguments: Mapping[str, Any], /) -> Mapping[str, Any]:
        """Check the answer, and keep it as it was given: that is what can be read back."""
        self.choice.read(answer_in(self.choice, arguments))
        return arguments

    async def execute(self, ctx: ToolContext[Any], arguments: Mapping[str, Any], /) -> object:
        """End the run with this answer."""
        data = jsonable(answer_in(self.choice, arguments))
        ctx.finish(FinalOutput(data, data, False, self._stored_name))
        return "The answer was received."


def answer_in(choice: Choice, data: Any) -> Any:
    """The answer in an object of a choice's `schema`, or `ToolError`."""
    if not choice.is_wrapped:
        return data
    if not isinstance(data, Mapping) or "value" not in data:
        raise ToolError("The answer is not valid.\n- value: Field required")
    return data["value"]


def advice(tools: Sequence[AnswerTool]) -> str:
    """For a model that wrote text where it should have called one of these."""
    names = " or ".join(f"`{it.name}`" for it in tools)
    return f"Give your answer by calling the tool {names}, not as text."

"""Structured output: the `final_answer` tool, and what happens when the model does not use it."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lite_agent.core.entries import Queued
from lite_agent.core.errors import ConfigError, OutputError, ToolError
from lite_agent.core.jsonform import jsonable
from lite_agent.core.messages import ToolMessage, UserMessage
from lite_agent.core.schema import Shape
from lite_agent.core.state import State
from lite_agent.core.values import Traits

if TYPE_CHECKING:
    from lite_agent.core.runtime import Runtime
    from lite_agent.core.tool_context import ToolContext

_FENCE = re.compile(r"```\w*(.*)```", re.DOTALL)


class FinalAnswer:
    """The tool by which a model gives output of a type. What is no object goes under `value`."""

    name = "final_answer"
    description = "Give your final answer by calling this, once, when the work is done."
    traits = Traits(idempotent=True, internal=True)

    def __init__(self, output: Any, retries: int) -> None:
        from pydantic import PydanticUserError, create_model

        self.retries = retries
        try:
            self._shape = Shape(output)
            self._wrapped = "properties" not in self._shape.schema
            self._arguments = self._shape
            if self._wrapped:
                self._arguments = Shape(create_model("Answer", value=(output, ...)))
            self.schema: Mapping[str, Any] = self._arguments.schema
        except PydanticUserError as error:
            raise ConfigError(f"output={output!r} has no JSON schema: {error.message}") from error

    def validate(self, arguments: Mapping[str, Any], /) -> Mapping[str, Any]:
        """Check the answer, and keep it as it was given: that is what can be read back."""
        self._arguments.validate(arguments)
        return arguments

    async def execute(self, ctx: ToolContext[Any], arguments: Mapping[str, Any], /) -> object:
        """End the run with this answer."""
        ctx.finish(arguments["value"] if self._wrapped else arguments)
        return "The answer was received."

    def of(self, state: State) -> Any:
        """The output that a session ends in, or `ToolError` with what is wrong with it."""
        if state.final is not None:
            return self._read(state.final.answer)
        text = state.text.strip()
        fenced = _FENCE.fullmatch(text)
        try:
            data = jsonable(json.loads(fenced[1] if fenced else text))
        except (ValueError, RecursionError):
            raise ToolError("The reply is not the answer's JSON.") from None
        return self._read(data)

    def _read(self, data: Any) -> Any:
        if self._wrapped:
            return self._arguments.validate({"value": data}).value
        return self._shape.validate(data)


def check_output(rt: Runtime) -> None:
    """Send a missing or invalid answer back, as often as the agent allows."""
    output, state = rt.config.output, rt.state
    if output is None or state.turn or state.final or state.inbox or rt.stopping:
        return
    if state.ending == "stop":
        try:
            output.of(state)
            return
        except ToolError as error:
            problem = str(error)
    elif isinstance(last := state.messages[-1], ToolMessage) and state.ending is None:
        refusals = [it.text for it in last.parts if it.name == output.name and it.is_error]
        if not refusals:
            return
        problem = refusals[0]
    else:
        return
    rt.output_failures += 1
    if rt.output_failures > output.retries:
        raise OutputError(
            f"The model gave no valid output in {rt.output_failures} tries. The last: {problem}"
        )
    if state.ending:
        advice = f"Give your answer by calling the tool `{output.name}`, not as text."
        rt.log.stage(Queued(UserMessage.of(advice, synthetic=True)))

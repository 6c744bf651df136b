"""Structured output: the `final_answer` tool, and what happens when the model does not use it."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lite_agent.core.errors import ConfigError, OutputError, ToolError
from lite_agent.core.log.agent_state import AgentState
from lite_agent.core.log.entries import Queued
from lite_agent.core.log.writer import RunLog
from lite_agent.core.messages import ToolMessage, UserMessage
from lite_agent.core.schema import Shape
from lite_agent.core.values import Traits
from lite_agent.foundation.jsonform import jsonable

if TYPE_CHECKING:
    from lite_agent.core.tools.context import ToolContext

_FENCE = re.compile(r"```\w*(.*)```", re.DOTALL)


class FinalAnswer:
    """The tool by which a model gives output of a type. What is no object goes under `value`."""

    name = "final_answer"
    description = "Give your final answer by calling this, once, when the work is done."
    traits = Traits(idempotent=True, internal=True)

    def __init__(self, output: Any, retries: int) -> None:
        from pydantic import PydanticUserError, create_model

        self.type, self.retries = output, retries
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

    def has_type(self, value: object, data: Any) -> bool:
        """Whether a value is made of this type's own models, as opposed to data for them."""
        if not _has_models(value):
            return False
        try:
            return _same_classes(value, self._shape.restore(data))
        except ToolError:
            return False

    def of(self, state: AgentState) -> Any:
        """The output that a session ends in, or `ToolError` with what is wrong with it."""
        if state.final is not None:
            answer = state.final.answer
            return self._shape.restore(answer) if state.final.typed else self._read(answer)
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


def _items(value: object) -> Sequence[object] | None:
    if isinstance(value, Mapping):
        return list(value.values())
    return value if isinstance(value, list | tuple) else None


def _has_models(value: object) -> bool:
    if (items := _items(value)) is not None:
        return any(map(_has_models, items))
    return hasattr(value, "__dataclass_fields__") or hasattr(type(value), "__pydantic_fields__")


def _same_classes(value: object, restored: object) -> bool:
    items, others = _items(value), _items(restored)
    if items is None or others is None:
        return isinstance(value, type(restored))
    return len(items) == len(others) and all(map(_same_classes, items, others))


class OutputCheck:
    """Sends a missing or invalid answer back, as often in one run as the agent allows."""

    def __init__(self, output: FinalAnswer, log: RunLog) -> None:
        self._output = output
        self._log = log
        self._failures = 0

    def send_back_if_invalid(self) -> None:
        """Queue a message for the model, or raise `OutputError` when the retries are used up."""
        if (problem := self._problem()) is None:
            return
        self._failures += 1
        if self._failures > self._output.retries:
            raise OutputError(
                f"The model gave no valid output in {self._failures} tries. The last: {problem}"
            )
        if self._log.state.ending:
            advice = f"Give your answer by calling the tool `{self._output.name}`, not as text."
            self._log.stage(Queued(UserMessage.of(advice, synthetic=True)))

    def _problem(self) -> str | None:
        state = self._log.state
        if state.turn_id or state.final or state.inbox:
            return None
        if state.ending == "stop":
            try:
                self._output.of(state)
            except ToolError as error:
                return str(error)
        elif state.ending is None and isinstance(last := state.messages[-1], ToolMessage):
            answers = (it for it in last.parts if it.name == self._output.name)
            return next((it.text for it in answers if it.is_error), None)
        return None

"""An agent's output, as the kernel's `OutputFormat`.

The validators' verdict on an answer is stored as a note, so they see each answer once. An answer
that has no verdict is no output.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any, Self

from lite_agent.agent.output import by_text, by_tool
from lite_agent.agent.output.choices import (
    Choice,
    SchemaChoice,
    TypeChoice,
    choices_of,
    has_models,
    members_of,
)
from lite_agent.agent.output.partials import Partials
from lite_agent.agent.output.structured import OutputSpec, Validator
from lite_agent.core import (
    ConfigError,
    Context,
    Event,
    ModelProvider,
    Tool,
    ToolCallCodec,
    ToolError,
    TurnRequest,
    UserMessage,
    jsonable,
)
from lite_agent.core.log.agent_state import AgentState
from lite_agent.core.run.active_call import FinalOutput
from lite_agent.foundation.jsonform import digest
from lite_agent.foundation.tasks import resolved

_VERDICT = "output.verdict"
_AGAIN = "Write the answer again, as JSON of the schema and nothing else."


class Format:
    """What `output=` was given, checked and prepared."""

    def __init__(self, output: Any, retries: int) -> None:
        given = output if isinstance(output, OutputSpec) else OutputSpec(output)
        self.type, self.retries, self._by = given.type, retries, given.by
        self.validators: tuple[Validator[Any], ...] = (given.validator,) if given.validator else ()

        members = members_of(self.type)
        self._whole: Choice
        if isinstance(self.type, Mapping):
            self._whole = SchemaChoice(self.type)
            self._choices: list[Choice] = [self._whole]
        else:
            self._choices = choices_of(members)
            self._whole = TypeChoice("", self.type) if self._choices[1:] else self._choices[0]
        self._is_union = bool(self._choices[1:])
        self._takes_text = str in members
        self._offered = [
            it
            for it in self._choices
            if it.type is not str or (self._by == "native" and members[1:])
        ]

        self._answer_tools = [
            by_tool.AnswerTool(it, is_alone=not self._offered[1:], is_named=self._is_union)
            for it in (self._offered if self._by == "tool" else ())
        ]
        self.tools: tuple[Tool, ...] = tuple(self._answer_tools)
        self._schema: Mapping[str, Any] | None = None
        self._instruction = ""
        if self._offered and not self.tools:
            self._schema = by_text.text_schema(self._offered, strict=self._by == "native")
            or_text = self._takes_text and self._by == "prompt"
            self._instruction = by_text.instruction(self._schema, or_text=or_text)

    def followed_by(self, validators: tuple[Validator[Any], ...]) -> Self:
        """This, with those of these validators that it lacks after its own."""
        other = copy(self)
        other.validators += tuple(it for it in validators if it not in self.validators)
        return other

    def check(self, model: ModelProvider, codec: ToolCallCodec, /) -> None:
        """Raise `ConfigError` if these cannot give the output."""
        if self._by == "native" and self._schema:
            from lite_agent.agent.output.native import require_native_output

            require_native_output(model, codec)

    def prepare(self, request: TurnRequest, /) -> TurnRequest:
        """Ask for output as text. The prompt always has the schema: not every server shows it."""
        if self._schema is None:
            return request
        settings = request.settings
        if self._by == "native" and _may_hold_to_schema(request):
            settings = replace(settings, response_schema=self._schema)
        system = "\n\n".join(filter(None, [request.system, self._instruction]))
        return replace(request, system=system, settings=settings)

    def stream(self, emit: Callable[[Event], None], /) -> Partials:
        """Begin to watch a reply."""
        called = {it.name: it.choice for it in self._answer_tools}
        return Partials(emit, called, () if called else self._offered, is_union=self._is_union)

    def final(self, value: object, /) -> FinalOutput:
        """What to store of a value that was passed to `ctx.finish`."""
        if isinstance(value, FinalOutput):
            return value
        data = jsonable(value)
        choice = self._choice_for(value, data) if has_models(value) else None
        name = choice.name if choice and self._is_union else None
        return FinalOutput(value, data, choice is not None, name)

    def _choice_for(self, value: object, data: Any) -> Choice | None:
        """A class comes before its bases."""
        nearest = sorted(self._choices, key=lambda it: it.type is not type(value))
        return next((it for it in nearest if it.has_type(value, data)), None)

    async def review(self, ctx: Context[Any], state: AgentState, /) -> str | None:
        """What to tell the model of the answer that it ended with; None if that stands."""
        if state.final and not self.validators:
            return None
        try:
            value = self._answer(state)
        except ToolError as error:
            if state.final:  # a tool's own, which the model cannot mend
                return None
            if self.tools:
                return by_tool.advice(self._answer_tools)
            problems = str(error).partition("\n")[2] or str(error)
            return f"{problems}\n{_AGAIN}"
        if not self.validators:
            return None
        if (verdict := _verdict_on(state)) is None:
            verdict = {"v": 1, "on": _key(state), **await self._validate(ctx, value)}
            await ctx.append(_VERDICT, verdict)
        return verdict.get("problem")

    async def _validate(self, ctx: Context[Any], value: Any) -> dict[str, Any]:
        before = type(value), jsonable(value)
        try:
            for validator in self.validators:
                returned = await resolved(validator(ctx, value))
                value = value if returned is None else returned
        except ToolError as error:
            return {"problem": f"The answer was not accepted. {error}\nAnswer again."}
        data = jsonable(value)
        if (type(value), data) == before:
            return {}
        if (choice := self._choice_for(value, data)) is None:
            raise ConfigError(
                f"The output's validator gave {repr(value)[:100]}, which is no {self.type!r}. "
                "Return None to accept an answer, or raise ToolError to send it back."
            )
        return {"answer": data, "choice": choice.name if self._is_union else None}

    def of(self, state: AgentState, live: FinalOutput | None, /) -> Any:
        """The output that a session ends in, or `ToolError`."""
        verdict = _verdict_on(state)
        if (verdict is None and self.validators) or "problem" in (verdict or ()):
            raise ToolError("The answer has not been accepted.")
        if verdict and "answer" in verdict:
            return self._named(verdict["choice"]).restore(verdict["answer"])
        return live.value if state.final and live and live.typed else self._answer(state)

    def _named(self, name: str | None) -> Choice:
        for choice in self._choices:
            if choice.name == name:
                return choice
        if name is not None:
            raise ToolError(f"The answer was a {name}, which the output's type does not have.")
        return self._whole

    def _answer(self, state: AgentState) -> Any:
        if final := state.final:
            choice = self._named(final.choice)
            return choice.restore(final.answer) if final.typed else choice.read(final.answer)
        if not self._offered:
            return state.text
        try:
            return self._read_text(state.text)
        except ToolError:
            is_broken = self._schema and by_text.begins_as_object(state.text)
            if self._takes_text and not is_broken:
                return state.text
            raise

    def _read_text(self, text: str) -> Any:
        data = by_text.json_in(text)
        if self._takes_text and not isinstance(data, dict | list):
            return text
        if (self._schema or self._offered[1:]) and (
            chosen := by_text.chosen_in(self._offered, data)
        ):
            return chosen[0].read(chosen[1])
        return self._only_reading(data)

    def _only_reading(self, data: Any) -> Any:
        """JSON that names no choice is taken if it can only be one."""
        if not self._offered[1:]:
            return self._offered[0].read(data)
        values = []
        for choice in self._offered:
            with suppress(ToolError):
                values.append(choice.read(data))
        if len(values) != 1:
            names = ", ".join(it.name for it in self._offered)
            raise ToolError(f'The answer must be {{"answer": {{NAME: ...}}}}, for one of: {names}.')
        return values[0]


def _may_hold_to_schema(request: TurnRequest) -> bool:
    """Where a schema could keep the model from its tools, it waits until an answer does not fit."""
    from lite_agent.agent.output.native import calls_tools_under_a_schema

    if not request.tools or calls_tools_under_a_schema(request.model):
        return True
    last = request.messages[-1]
    return isinstance(last, UserMessage) and last.synthetic and last.text.endswith(_AGAIN)


def _key(state: AgentState) -> str:
    return digest([state.replied_at, state.final.answer if state.final else state.text])


def _verdict_on(state: AgentState) -> dict[str, Any] | None:
    notes = state.notes.data.get(_VERDICT)
    return notes[-1] if notes and notes[-1]["on"] == _key(state) else None

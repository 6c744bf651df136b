"""Programs as a model's only action, for code mode on a model without tool calling."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lite_agent.codecs.decoding import Unread
from lite_agent.codecs.prompted import PromptedCodec, choice_of
from lite_agent.codecs.quoting import as_json, as_string
from lite_agent.core import (
    AssistantMessage,
    AssistantPart,
    CodecError,
    ConfigError,
    Decoder,
    Delta,
    DeltaSink,
    ModelRequest,
    ModelResponse,
    ModelSettings,
    Reasoning,
    ReasoningDelta,
    Text,
    TextDelta,
    Tool,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from lite_agent.strategies.plaintext import loose_json
from lite_agent.strategies.plaintext.draft import announcement

_KEYS = ("thinking", "code", "response")
_FINAL = "final_answer"
_REMINDERS = 3
_KEY = re.compile(r"""["']?\b(thinking|code|response)["']?\s*:""")
_ACTION = re.compile(rf"\{{\s*{_KEY.pattern}")
_WORDS = re.compile(r"\w[^{]*\s`?")
_OPENING = re.compile(r"^([ \t]*)(`{3,}|~{3,})[ \t]*([\w+-]*)[^\n`]*\n", re.MULTILINE)
_LANGUAGES = ("python", "python3", "py", "tool_code")
_BROKEN = "It is not one complete and valid JSON object."


class _NothingRan(CodecError):
    """An answer came before any program had succeeded."""


@dataclass(frozen=True, kw_only=True)
class CodeCodec(PromptedCodec):
    """Has a model reply `{"thinking": ..., "code": ..., "response": ...}`, to drive `CodeMode`.

    A reply with a fenced block of Python is run too, and any other text is an answer. With
    `constrain`, the server is asked to hold replies to the form. With `require_execution`, an
    answer before one program has succeeded gets 3 reminders, and then raises `CodecError`.
    `instructions`, `repairs` and `thinking` are as for `JSONCodec`.
    """

    constrain: bool = True
    require_execution: bool = False

    def decoder(self, request: ModelRequest, sink: DeltaSink, /) -> Decoder:
        """Begin to read a reply."""
        return _Decoder(self, request, sink)

    def repair(self, error: CodecError, failures: int, /) -> str | None:
        """Say what was wrong, and show the form again."""
        if not isinstance(error, _NothingRan):
            return super().repair(error, failures)
        if failures > _REMINDERS:
            return None
        return (
            "Your answer was not accepted: no code of yours has run successfully yet. "
            'Reply with a program in "code", and leave "response" empty.'
        )

    def _guide(self, tools: Sequence[Tool]) -> str:
        runner = _runner(tools)
        if runner is None:
            sections = [f"Reply with one JSON object, as in:\n{_action('', '', 'It is 42.')}"]
        else:
            sections = [runner.description, self._reminder()]
        for tool in tools:
            if tool is not runner:
                answer = f"The response must be JSON text of this schema: {as_json(_answer(tool))}"
                sections.append(answer)
        return "\n\n".join(sections)

    def _reminder(self) -> str:
        return (
            'Reply with one JSON object. Put a program in "code" to run it, or leave that empty '
            'and answer the user in "response". Example:\n'
            "User: What is 6 times 7?\n"
            f"Assistant: {_action('I will compute it.', 'print(6 * 7)', '')}\n"
            f"User: {self._result('', '42')}\n"
            f"Assistant: {_action('I have the result.', '', 'It is 42.')}"
        )

    def _reply(self, message: AssistantMessage) -> str:
        thoughts = [it for it in message.parts if isinstance(it, Reasoning) and not it.vendor]
        code = "\n".join(str(call.arguments.get("code", "")) for call in message.calls)
        return _action("".join(it.text for it in thoughts), code, message.text)

    def _result(self, name: str, text: str) -> str:
        return f'{{"output": {as_string(text)}}}'

    def _is_written(self, part: AssistantPart) -> bool:
        return super()._is_written(part) or (isinstance(part, Reasoning) and not part.vendor)

    def _settings(self, request: ModelRequest) -> ModelSettings:
        if not self.constrain:
            return request.settings
        schema = {
            "type": "object",
            "properties": {key: {"type": "string"} for key in _KEYS},
            "required": list(_KEYS),
            "additionalProperties": False,
        }
        return replace(request.settings, response_schema=schema)


class _Decoder:
    """Text is held until the reply is whole: only then is it known to be an answer."""

    def __init__(self, codec: CodeCodec, request: ModelRequest, sink: DeltaSink) -> None:
        self._codec, self._request, self._sink = codec, request, sink

    def feed(self, delta: Delta, /) -> None:
        if not isinstance(delta, TextDelta):
            self._sink(delta)

    def finish(self, response: ModelResponse, /) -> ModelResponse:
        message, runner = response.message, _runner(self._request.tools)
        thought, text = _without_thoughts(message.text, opened=self._codec.thinking)
        choice = choice_of(self._request)
        may_run = runner is not None and choice != "none"
        is_judged = response.finish_reason == "stop" and not message.calls
        try:
            thinking, code, answer = _read(text, may_run=may_run)
        except ValueError as error:
            if is_judged:
                raise CodecError(str(error), Unread(message.text)) from None
            thinking, code, answer = "", "", text  # what was cut short is never run
        if is_judged:
            self._judge(code, answer, runner if may_run else None, Unread(message.text))

        parts: list[AssistantPart] = [
            it for it in message.parts if not isinstance(it, Text | ToolCall)
        ]
        if thinking := "\n".join(filter(None, [thought, thinking])):
            parts.append(Reasoning(thinking))
            self._sink(ReasoningDelta(thinking))
        if runner and code and not message.calls:  # a response beside it could only be a guess
            parts.append(call := ToolCall("", runner.name, {"code": code}))
            self._sink(announcement(0, call))
        elif answer:
            parts.append(Text(answer))
            self._sink(TextDelta(answer))
        return replace(response, message=replace(message, parts=(*parts, *message.calls)))

    def _judge(self, code: str, answer: str, runner: Tool | None, raw: str) -> None:
        if code and runner is None:
            raise CodecError('No code can be run now. Answer in "response".', raw)
        if not code and not answer.strip():
            raise CodecError("It has neither code nor a response.", raw)
        if code or runner is None:
            return
        if choice_of(self._request) in ("required", runner.name):
            raise CodecError("You must run code now.", raw)
        if self._codec.require_execution and not _has_run(self._request, runner.name):
            raise _NothingRan(
                "The model answered without one successful execution, despite the reminders.", raw
            )


def _runner(tools: Sequence[Tool]) -> Tool | None:
    """The tool that takes the code."""
    others = [it for it in tools if it.name != _FINAL]
    if others[1:] or (others and "code" not in others[0].schema.get("properties", ())):
        raise ConfigError(
            "Under CodeCodec a model can only run code, but the tools are "
            f"{', '.join(it.name for it in others)}. Put them all in one CodeMode([...])."
        )
    return others[0] if others else None


def _answer(final: Tool) -> object:
    """The schema of the output itself, which its tool puts under `value` if it is no object."""
    schema, fields = final.schema, final.schema.get("properties", {})
    if list(fields) != ["value"]:
        return schema
    return {**fields["value"], **{key: schema[key] for key in ["$defs"] if key in schema}}


def _has_run(request: ModelRequest, name: str) -> bool:
    """Whether a program has succeeded since the user last spoke."""
    for message in reversed(request.messages):
        if isinstance(message, UserMessage) and not message.synthetic:
            break
        if isinstance(message, ToolMessage) and any(
            it.name == name and not it.is_error for it in message.parts
        ):
            return True
    return False


def _action(*values: str) -> str:
    return as_json(dict(zip(_KEYS, values, strict=True)))


def _without_thoughts(text: str, *, opened: bool) -> tuple[str, str]:
    text = text.removeprefix("\ufeff").strip()
    if not opened and not text.startswith("<think>"):
        return "", text
    thought, _, rest = text.removeprefix("<think>").partition("</think>")
    return thought.strip(), rest.strip()


def _read(text: str, *, may_run: bool) -> tuple[str, str, str]:
    """The thinking, the code and the response; or `ValueError`."""
    action, fence = _ACTION.search(text), _OPENING.search(text)
    while action and (end := _end_of_quoting_line(text, action.start())):
        action = _ACTION.search(text, end)
    in_code = action and fence and fence.start() < action.start() and fence[3].lower() in _LANGUAGES
    if action and not in_code:
        return _read_action(text[action.start() :], text)
    if may_run and (block := _first_program(text)):
        return *block, ""
    return "", "", text


def _end_of_quoting_line(text: str, at: int) -> int | None:
    """An object with just one of the keys, in the middle of a sentence, is only being quoted."""
    before, rest = text[text.rfind("\n", 0, at) + 1 : at], text[at:].partition("\n")[0]
    inside, closed, after = rest.rpartition("}")
    is_inside = closed and after.strip() and _WORDS.fullmatch(before.lstrip("-* "))
    return at + len(rest) if is_inside and len(set(_KEY.findall(inside))) == 1 else None


def _read_action(written: str, whole: str) -> tuple[str, str, str]:
    try:
        try:  # what follows the first action is the model's guess at what comes next
            value = json.JSONDecoder(strict=False).raw_decode(written)[0]
        except ValueError:
            value = loose_json.parse(written[: written.rfind("}") + 1])
    except (ValueError, RecursionError):
        raise ValueError(_BROKEN) from None
    thinking, code, response = (value.get(key) for key in _KEYS)
    if not isinstance(code, str | None) or not ({"thinking", "response"} & set(value) or code):
        return "", "", whole  # such as {"code": 404}, which is an answer
    if not isinstance(response, str | None):
        response = as_json(response)
    return str(thinking or ""), code if code and code.strip() else "", response or ""


def _first_program(text: str) -> tuple[str, str] | None:
    """The words before the first block of Python, and its code."""
    at = 0
    while opening := _OPENING.search(text, at):
        closing = re.compile(rf"^[ \t]*{opening[2]}+[ \t\r]*$|{opening[2]}\Z", re.MULTILINE)
        end = closing.search(text, opening.end())
        if opening[3].lower() in _LANGUAGES:
            if end is None:
                raise ValueError("Its block of code is not closed.")
            return text[: opening.start()].strip(), text[opening.end() : end.start()].rstrip()
        at = end.end() if end else len(text)
    return None

"""Calls in the tags that open models are trained on."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from lite_agent.codecs.prompted import EXAMPLE, PromptedCodec, definition, listing
from lite_agent.codecs.quoting import as_data, as_json, as_prose
from lite_agent.core import AssistantMessage, ConfigError, Tool, ToolCall

_PLAIN_NAME = re.compile(r"[\w.-]+")
_BREAKS_XML = re.compile(r"</?parameter|<\||\r\Z")


def _object(call: ToolCall, key: str = "arguments") -> dict[str, object]:
    return {"name": call.name, key: dict(call.arguments)}


def _hermes(calls: Sequence[ToolCall]) -> str:
    return "\n".join([f"<tool_call>\n{as_json(_object(call))}\n</tool_call>" for call in calls])


def _qwen(calls: Sequence[ToolCall]) -> str:
    return "\n".join(map(_xml, calls))


def _xml(call: ToolCall) -> str:
    values = {k: v if isinstance(v, str) else as_json(v) for k, v in call.arguments.items()}
    has_plain_names = all(map(_PLAIN_NAME.fullmatch, [call.name, *values]))
    if not has_plain_names or any(map(_BREAKS_XML.search, values.values())):
        return _hermes([call])  # this XML has no escapes
    lines = [f"<parameter={key}>\n{value}\n</parameter>" for key, value in values.items()]
    return "\n".join(
        ["<tool_call>", f"<function={call.name}>", *lines, "</function>\n</tool_call>"]
    )


def _mistral(calls: Sequence[ToolCall]) -> str:
    return "[TOOL_CALLS]" + as_json(list(map(_object, calls)))


def _llama(calls: Sequence[ToolCall]) -> str:
    return "\n".join([as_json(_object(call, "parameters")) for call in calls])


class _Dialect(NamedTuple):
    calls: Callable[[Sequence[ToolCall]], str]
    tools: str = "<tools>\n{}\n</tools>"
    result: str = "<tool_response>\n{}\n</tool_response>"


_DIALECTS = {
    "hermes": _Dialect(_hermes),
    "qwen": _Dialect(_qwen),
    "mistral": _Dialect(
        _mistral, "[AVAILABLE_TOOLS]{}[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]{}[/TOOL_RESULTS]"
    ),
    "llama": _Dialect(_llama, "{}"),
}


@dataclass(frozen=True)
class TaggedCodec(PromptedCodec):
    """Writes calls in one `dialect`, and reads them in all four.

    `instructions` are added to the system prompt. A reply that cannot be read is asked for again
    `repairs` times. Pass `thinking` if the server's template ends the prompt in `<think>`.
    """

    dialect: Literal["hermes", "qwen", "mistral", "llama"] = "hermes"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dialect not in _DIALECTS:
            raise ConfigError(f"{self.dialect!r} is no dialect; use one of {', '.join(_DIALECTS)}.")

    def _guide(self, tools: Sequence[Tool]) -> str:
        if not tools:
            return ""
        functions = listing([{"type": "function", "function": definition(it)} for it in tools])
        return (
            "You have access to tools, and may call one or more of them to help the user.\n\n"
            "These are their function signatures:\n"
            f"{_DIALECTS[self.dialect].tools.format(functions)}\n\n{self._reminder()}"
        )

    def _reminder(self) -> str:
        return (
            "For each tool call, write the function's name and its arguments as in this example:\n"
            f"{_DIALECTS[self.dialect].calls([EXAMPLE])}\n"
            "When you have the results, or need no tool, answer in plain text."
        )

    def _reply(self, message: AssistantMessage) -> str:
        calls = _DIALECTS[self.dialect].calls(message.calls) if message.calls else ""
        return "\n".join(filter(None, [as_prose(message.text), calls]))

    def _result(self, name: str, text: str) -> str:
        return _DIALECTS[self.dialect].result.format(as_data(text))

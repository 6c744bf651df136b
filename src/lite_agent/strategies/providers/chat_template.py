"""Turns a request into a prompt with a model's own chat template."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lite_agent.core import (
    AssistantMessage,
    Content,
    Message,
    ModelRequest,
    ProviderError,
    Text,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from lite_agent.strategies.plaintext.marks import CALL, END_THINK, THINK


@dataclass(frozen=True, slots=True)
class ChatPrompt:
    """The `text` that a model is to continue."""

    text: str
    opening: str
    """The end of `text` that belongs to the reply: it makes the model call a tool."""
    calls: bool
    """Whether tools were offered."""

    @property
    def thinking(self) -> bool:
        """Whether the template has opened `<think>` for the model."""
        return not self.opening and self.text.rstrip().endswith(THINK)


class ChatTemplate:
    """A model's template: `render(messages, tools=, **variables)` gives a prompt.

    `control_tokens` are the tokenizer's special tokens, such as those that end a turn.
    """

    def __init__(
        self, model: str, render: Callable[..., str], control_tokens: Iterable[str]
    ) -> None:
        self._model = model
        self._render = render
        self._control = re.compile("|".join(map(re.escape, control_tokens)) or "(?!)")

    def prompt(self, request: ModelRequest) -> ChatPrompt:
        """Render a request, or raise `ProviderError` if the model could not be shown all of it."""
        settings = request.settings
        tools = [
            _function(
                name=tool.name, description=tool.description, parameters=usual_schema(tool.schema)
            )
            for tool in request.tools
            if settings.tool_choice != "none"
        ]
        if tools:
            self._check_tools()
        messages = [{"role": "system", "content": request.system}] if request.system else []
        for message in request.messages:
            messages += [self._defused(item) for item in self._items(message)]
        variables: dict[str, Any] = {}
        if effort := settings.reasoning_effort:
            variables = {"reasoning_effort": effort, "enable_thinking": effort != "none"}
        variables |= settings.extra.get("chat_template_kwargs", {})
        text = self._render(messages, tools=self._defused(tools) or None, **variables)
        opening = _opening(request) if tools else ""
        if opening and text.rstrip().endswith(THINK):
            text += END_THINK + "\n"
        return ChatPrompt(text + opening, opening, calls=bool(tools))

    def _check_tools(self) -> None:
        """Templates ignore what they do not know, so show this one a tool and a call, and look."""
        from lite_agent.strategies.plaintext.reader import Reader

        tools = [_function(name="probe", description="Probe.", parameters=_PROBE_SCHEMA)]
        question = [{"role": "user", "content": "Hello"}]
        if "probe" not in self._render(question, tools=tools):
            raise ProviderError(
                f"The chat template of {self._model} drops tools, so the model would never see "
                "them. Choose a model that was trained to call tools."
            )
        call = ToolCall("probe0001", "probe", {"depth": 1})
        turn: list[Message] = [AssistantMessage((call,)), ToolMessage((call.result("Done"),))]
        items = [item for message in turn for item in self._items(message)]
        reader = Reader(lambda delta: None)
        written = self._render(question + items, tools=tools).rpartition(CALL)[2]
        reader.feed(CALL + written)
        read = reader.finish()[0]
        is_json = written.lstrip().startswith("{")  # the form that `_opening` begins
        if not is_json or not isinstance(read, ToolCall) or read.arguments != call.arguments:
            raise ProviderError(
                f"{self._model} does not write its calls as JSON inside {CALL}, which is the one "
                "form that is supported in-process. Serve it with llama.cpp, Ollama or vLLM."
            )

    def _items(self, message: Message) -> Iterator[dict[str, Any]]:
        if isinstance(message, UserMessage):
            yield {"role": "user", "content": self._text(message.parts)}
        elif isinstance(message, ToolMessage):
            for result in message.parts:
                content = ("Error: " if result.is_error else "") + self._text(result.content)
                yield {
                    "role": "tool",
                    "tool_call_id": result.call_id,
                    "name": result.name,
                    "content": content,
                }
        else:
            item: dict[str, Any] = {"role": "assistant", "content": message.text}
            if message.reasoning and message.origin == ORIGIN:
                item["reasoning_content"] = message.reasoning
            if message.calls:
                item["tool_calls"] = [
                    {"id": call.id} | _function(name=call.name, arguments=dict(call.arguments))
                    for call in message.calls
                ]
            yield item

    def _text(self, parts: Sequence[Content]) -> str:
        texts = []
        for part in parts:
            if not isinstance(part, Text):
                raise ProviderError(
                    f"{self._model} runs in-process, where it reads only text, and the "
                    f"conversation holds the {part.type} {part.name or part.url[:40]!r}."
                )
            texts.append(part.text)
        return "\n".join(texts)

    def _defused(self, value: Any) -> Any:
        """Split control tokens with a zero-width space, or a tool's result could end its turn."""
        if isinstance(value, str):
            return self._control.sub(lambda token: f"{token[0][0]}\u200b{token[0][1:]}", value)
        if isinstance(value, Mapping):
            return {self._defused(key): self._defused(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._defused(item) for item in value]
        return value


ORIGIN = "transformers"
"""The `origin` of the messages that an in-process model writes."""

_PROBE_SCHEMA = {
    "type": "object",
    "properties": {"depth": {"type": "integer", "description": "How deep."}},
    "required": ["depth"],
}


def _function(**fields: object) -> dict[str, Any]:
    return {"type": "function", "function": fields}


def usual_schema(schema: Mapping[str, Any]) -> dict[str, Any]:
    """A schema as `transformers` writes one: a small model misses calls if shown another form."""
    usual = {key: schema[key] for key in ("type", "properties", "required") if key in schema}
    usual |= schema
    if usual.get("additionalProperties") is False:  # the arguments are validated all the same
        del usual["additionalProperties"]
    return usual


def _opening(request: ModelRequest) -> str:
    choice = request.settings.tool_choice
    if choice in (None, "auto"):
        return ""
    if choice == "required":
        return f'{CALL}\n{{"name":'
    if choice not in (names := [tool.name for tool in request.tools]):
        raise ProviderError(f"tool_choice is {choice!r}, but the tools are {', '.join(names)}.")
    return f'{CALL}\n{{"name": "{choice}", "arguments":'

"""What the codecs share that put tools in the prompt and read calls out of the text.

Invariants:
- The provider gets a system prompt, user and assistant turns, and no tools but its hosted ones.
- A message's form depends on that message and the codec alone. So it is written once, and each
  request extends the one before.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from lite_agent.codecs.decoding import TextDecoder, Unread, commentary_of
from lite_agent.codecs.quoting import as_prose, split_result
from lite_agent.core import (
    AssistantMessage,
    AssistantPart,
    CodecError,
    ConfigError,
    Content,
    Decoder,
    DeltaSink,
    History,
    Message,
    ModelRequest,
    ModelSettings,
    Text,
    Tool,
    ToolCall,
    ToolMessage,
    UserMessage,
    dumps,
)
from lite_agent.strategies.plaintext.reader import Reader
from lite_agent.strategies.providers.chat_template import usual_schema
from lite_agent.strategies.providers.hosted import split_hosted

EXAMPLE = ToolCall("", "translate", {"word": "cat", "language": "French"})
"""It is concrete, because small models copy a placeholder such as `tool_name` as it stands."""

_DEMANDS = {
    "auto": "",
    "none": "Do not call a tool now: answer.",
    "required": "You must call a tool now.",
}


@dataclass(frozen=True, kw_only=True)
class PromptedCodec(ABC):
    """A codec for a model without tool calling. A subclass says how things are written."""

    instructions: str = ""
    repairs: int = 2
    thinking: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.instructions, str):
            raise ConfigError(f"instructions is one string, not {self.instructions!r}.")
        if type(self.repairs) is not int or self.repairs < 0:
            raise ConfigError(f"repairs is a whole number from 0 up, not {self.repairs!r}.")

    def encode(self, request: ModelRequest, /) -> ModelRequest:
        """Put the tools in the system prompt, and the calls and results in plain turns."""
        request, hosted = split_hosted(request)
        guide, demand = self._guide(request.tools), _demand(request)
        choice = "none" if hosted and request.settings.tool_choice == "none" else None
        sections = [request.system, guide, self.instructions, demand]
        return replace(
            request,
            system="\n\n".join(filter(None, sections)),
            messages=History(request.messages).scan(self._message),
            tools=hosted,
            settings=replace(self._settings(request), tool_choice=choice),
        )

    def decoder(self, request: ModelRequest, sink: DeltaSink, /) -> Decoder:
        """Begin to read a reply."""
        request, _ = split_hosted(request)
        return TextDecoder(partial(self._reader, request), sink, partial(_judge, request))

    def repair(self, error: CodecError, failures: int, /) -> str | None:
        """Say what was wrong and show the form again, `repairs` times."""
        if failures > self.repairs:
            return None
        return f"Your reply was not accepted, and no tool ran. {error}\n\n{self._reminder()}"

    @abstractmethod
    def _guide(self, tools: Sequence[Tool]) -> str:
        """The system prompt's section on the tools and the form of a reply."""

    @abstractmethod
    def _reminder(self) -> str:
        """The form of a reply, with an example."""

    @abstractmethod
    def _reply(self, message: AssistantMessage) -> str:
        """A reply as the model should have written it."""

    @abstractmethod
    def _result(self, name: str, text: str) -> str:
        """What a tool gave."""

    def _reader(self, request: ModelRequest, sink: DeltaSink) -> Reader:
        return Reader(sink, request.tools, thinking=self.thinking)

    def _settings(self, request: ModelRequest) -> ModelSettings:
        return request.settings

    def _is_written(self, part: AssistantPart) -> bool:
        """Whether `_reply` covers a part. The others are left to the provider."""
        return isinstance(part, Text | ToolCall)

    def _message(self, message: Message, before: Message | None) -> Message:
        if isinstance(message, ToolMessage):
            return self._results(message)
        if isinstance(message, UserMessage) or not (message.text or message.calls):
            return message
        if any(isinstance(part, Text) and type(part.text) is Unread for part in message.parts):
            return message
        aside = commentary_of(message)
        rest = [
            it for it in message.parts if not (aside and isinstance(it, Text) and it.commentary)
        ]
        written = self._reply(replace(message, parts=tuple(rest)))
        texts = [part for part in rest if isinstance(part, Text)]
        # A vendor that labels commentary wants its labels back.
        is_labelled = aside or any(part.commentary for part in texts)
        reply = replace(texts[0], text=written) if is_labelled else Text(written)
        last = max(at for at, part in enumerate(rest) if self._is_written(part))
        kept = [part for part in rest[:last] if not self._is_written(part)]
        said = [replace(part, text=f"{as_prose(part.text)}\n") for part in aside]
        return replace(message, parts=(*kept, *said, reply, *rest[last + 1 :]))

    def _results(self, message: ToolMessage) -> UserMessage:
        parts: list[Content] = []
        for result in message.parts:
            text, attached = split_result(result)
            parts += [Text(self._result(result.name, text)), *attached]
        return UserMessage(tuple(parts), synthetic=True)


def definition(tool: Tool) -> dict[str, object]:
    """A tool as a model is shown it."""
    schema = usual_schema(tool.schema)
    return {"name": tool.name, "description": tool.description, "parameters": schema}


def listing(items: Sequence[object]) -> str:
    """JSON values, a line each."""
    return "\n".join([dumps(item, str) for item in items])


def choice_of(request: ModelRequest) -> str:
    """`tool_choice`, which is "auto" where it is not set or there is nothing to choose."""
    return (request.settings.tool_choice if request.tools else None) or "auto"


def _demand(request: ModelRequest) -> str:
    choice = choice_of(request)
    if choice in _DEMANDS:
        return _DEMANDS[choice]
    if choice not in (names := [tool.name for tool in request.tools]):
        raise ConfigError(f"tool_choice is {choice!r}, but the tools are {', '.join(names)}.")
    return f"You must call {choice} now."


def _judge(request: ModelRequest, reply: AssistantMessage, problem: str) -> str:
    calls, choice = reply.calls, choice_of(request)
    if any(call.malformed is not None for call in calls):
        return "A tool call is incomplete, or is not in the required form."
    names = {call.name for call in calls}
    obeys = {"auto": True, "none": not names, "required": bool(names)}
    return problem or ("" if obeys.get(choice, names == {choice}) else _demand(request))

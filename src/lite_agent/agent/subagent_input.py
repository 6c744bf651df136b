"""What a subagent is given: a prompt, or a value of a type. Either becomes its first message."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from lite_agent.core import ConfigError, Shape, ToolContext, ToolError, jsonable
from lite_agent.foundation.jsonform import dumps
from lite_agent.foundation.tasks import resolved


class TextInput:
    """One string, `prompt`."""

    @property
    def schema(self) -> Mapping[str, Any]:
        """The tool's parameters."""
        about = "The whole task. The agent sees nothing of this conversation."
        prompt = {"type": "string", "description": about}
        return {"type": "object", "properties": {"prompt": prompt}, "required": ["prompt"]}

    def validate(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """Demand a prompt that says something."""
        prompt = arguments.get("prompt")
        if not isinstance(prompt, str) or not prompt.strip():
            raise ToolError("Give the task as a string, in `prompt`.")
        return {"prompt": prompt}

    async def prompt(self, ctx: ToolContext[Any], arguments: Mapping[str, Any]) -> str:
        """The string itself."""
        return str(arguments["prompt"])


class _Arguments(dict[str, Any]):
    """The arguments as layers see them, and the value that they were read as."""

    value: object


class TypedInput:
    """A type's fields are the tool's parameters. A type without fields goes under `input`."""

    def __init__(self, kind: Any, write: Callable[[Any], str | Awaitable[str]] | None) -> None:
        from pydantic import PydanticUserError, create_model

        if write is not None and not callable(write):
            raise ConfigError(f"prompt= is a function from the input to text, not {write!r}.")
        self._write = write or dumps
        try:
            self._shape = Shape(kind)
            self._wrapped = "properties" not in self._shape.schema
            if self._wrapped:
                self._shape = Shape(create_model("Input", input=(kind, ...)))
            self.schema: Mapping[str, Any] = self._shape.schema
        except PydanticUserError as error:
            raise ConfigError(f"input={kind!r} has no JSON schema: {error.message}") from error

    def validate(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """The valid values, defaults included, under their names in the schema."""
        value = self._shape.validate(arguments)
        data, names = jsonable(value), self.schema["properties"]
        written = data.items() if isinstance(data, dict) else ()
        checked = _Arguments({**arguments, **{key: it for key, it in written if key in names}})
        checked.value = value.input if self._wrapped else value
        return checked

    async def prompt(self, ctx: ToolContext[Any], arguments: Mapping[str, Any]) -> str:
        """Write the prompt once, and store it.

        A call that is entered again finds its subagent by the prompt. With a set, a random id or
        the time in it, a second writing would differ, and finished work would be done again.
        """
        kind = f"subagent.prompt.{ctx.idempotency_key}"
        if stored := await ctx.read(kind):
            return str(stored[0]["text"])
        assert isinstance(arguments, _Arguments), "they come from `validate`"
        text: object = await resolved(self._write(arguments.value))
        if not isinstance(text, str):
            raise ConfigError(f"The prompt= function returned {text!r:.200}; return text.")
        ctx.append(kind, {"v": 1, "text": text}, lazy=True)
        return text

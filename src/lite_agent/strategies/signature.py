"""What a function's signature and docstring tell a model, and how its arguments get to it."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from inspect import Parameter
from types import SimpleNamespace, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Union, get_args, get_origin, get_type_hints

from lite_agent.core import ConfigError, Context, ToolContext
from lite_agent.core.frozen import frozen
from lite_agent.core.schema import Shape

if TYPE_CHECKING:
    from docstring_parser import Docstring

_CONTEXT = re.compile(r"""["']?(\w+\.)*ToolContext\b""")


def unwrapped(function: Any) -> Any:
    """The function under any `partial`s."""
    while isinstance(function, partial):
        function = function.func
    return function


@frozen
class _Analysis:
    shape: Shape
    fields: dict[str, str]  # by parameter name
    contexts: set[str]


class Signature:
    """Reads a function on first use, when the names in its annotations are all defined."""

    def __init__(
        self, function: Callable[..., Any], name: str, namespace: Mapping[str, Any]
    ) -> None:
        self._function = function
        self._name = name
        try:
            self._parameters = list(inspect.signature(function).parameters.values())
        except ValueError as error:
            raise ConfigError(f"{name!r} has no signature; wrap it in a function.") from error
        # Only the local names that it needs are kept, lest a tool keep a whole frame alive.
        words = {word for it in self._parameters for word in re.findall(r"\w+", str(it.annotation))}
        self.namespace = {word: namespace[word] for word in words if word in namespace}

    @cached_property
    def _docstring(self) -> Docstring:
        import docstring_parser

        text = inspect.getdoc(unwrapped(self._function)) or ""
        try:
            return docstring_parser.parse("\n" + text)
        except docstring_parser.ParseError:
            plain = docstring_parser.Docstring()
            plain.short_description = text
            return plain

    @cached_property
    def description(self) -> str:
        """The docstring without its parameters, which go in the schema."""
        text = inspect.getdoc(unwrapped(self._function)) or ""
        if "\n" not in text or not self._docstring.params:
            return text
        sections = [(self._docstring.description or "").strip()]
        for meta in self._docstring.meta:
            if meta.description and meta not in self._docstring.params:
                sections.append(f"{meta.args[0].capitalize()}: {meta.description}")
        return "\n\n".join(filter(None, sections))

    @cached_property
    def schema(self) -> Mapping[str, Any]:
        """The parameters' JSON schema."""
        schema = self._analysis.shape.schema
        for documented in self._docstring.params:
            field = schema["properties"].get(documented.arg_name)
            if field is not None and documented.description:
                field["description"] = documented.description
        return schema

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The value of each parameter, or `ToolError`."""
        model = self._analysis.shape.validate(arguments)
        values = {name: getattr(model, field) for name, field in self._analysis.fields.items()}
        # For an `Iterable`, pydantic gives an iterator, which the first look would use up.
        values |= {name: list(it) for name, it in values.items() if isinstance(it, Iterator)}
        return values | (model.__pydantic_extra__ or {})

    def bind(self, ctx: ToolContext[Any], values: Mapping[str, Any]) -> Callable[[], Any]:
        """The call, ready to be made."""
        keywords = {**values, **dict.fromkeys(self._analysis.contexts, ctx)}
        positional = [
            keywords.pop(it.name) for it in self._parameters if it.kind is it.POSITIONAL_ONLY
        ]
        return partial(self._function, *positional, **keywords)

    @cached_property
    def _analysis(self) -> _Analysis:
        from pydantic import ConfigDict, Field, PydanticUserError, create_model

        if self._parameters and self._parameters[0].name == "self":
            raise ConfigError(f"{self._name!r} is a method: pass it from an instance.")
        fixed = self._function.keywords if isinstance(self._function, partial) else {}
        fields: dict[str, str] = {}
        definitions: dict[str, Any] = {}
        contexts: set[str] = set()
        config = ConfigDict(extra="forbid")
        for parameter in self._parameters:
            name = parameter.name
            if parameter.kind is parameter.VAR_KEYWORD:
                config["extra"] = "forbid" if fixed else "allow"
            elif parameter.kind is parameter.VAR_POSITIONAL:
                raise ConfigError(f"{self._name!r} takes *{name}; give it a list parameter.")
            elif name in fixed:  # what a partial has fixed is not the model's to change
                continue
            elif _is_context(annotation := self._annotation(parameter)):
                contexts.add(name)
            else:
                # Fields go by alias, as pydantic reserves names such as `schema` and `json`.
                fields[name] = f"field_{len(fields)}"
                default = ... if parameter.default is parameter.empty else parameter.default
                definitions[fields[name]] = (Annotated[annotation, Field(alias=name)], default)
        try:
            shape = Shape(create_model("Arguments", __config__=config, **definitions))
            shape.schema  # noqa: B018 - a type with no schema is to fail here
        except PydanticUserError as error:
            message = f"A parameter of {self._name!r} has a type with no JSON form: {error.message}"
            raise ConfigError(message) from error
        return _Analysis(shape, fields, contexts)

    def _annotation(self, parameter: Parameter) -> Any:
        annotation = parameter.annotation
        if annotation is parameter.empty:
            return ToolContext if parameter.name == "ctx" else Any
        if isinstance(annotation, str) and _CONTEXT.match(annotation):
            return ToolContext  # its deps' type may exist for type checkers only
        function = inspect.unwrap(unwrapped(self._function))
        scope = getattr(function, "__globals__", None) or vars(
            inspect.getmodule(function) or object
        )
        holder = SimpleNamespace(__annotations__={"it": annotation})
        try:
            return get_type_hints(holder, dict(scope), self.namespace, include_extras=True)["it"]
        except NameError as error:
            raise ConfigError(
                f"The type of {parameter.name!r} in {self._name!r} cannot be found: {error}. "
                "It must be defined when the program runs, not only for type checking."
            ) from error


def _is_context(annotation: Any) -> bool:
    origin = get_origin(annotation)
    if origin in (Union, UnionType, Annotated):
        return any(map(_is_context, get_args(annotation)))
    kind = origin or annotation
    return isinstance(kind, type) and issubclass(kind, Context)

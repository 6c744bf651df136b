"""What a function's signature and docstring tell a model, and how its arguments get to it."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from inspect import Parameter
from types import SimpleNamespace, UnionType
from typing import (
    Annotated,
    Any,
    NotRequired,
    ParamSpecKwargs,
    Required,
    Union,
    Unpack,
    get_args,
    get_origin,
    get_type_hints,
)

from lite_agent.core import ConfigError, Context, Shape, ToolContext
from lite_agent.foundation.frozen import frozen
from lite_agent.foundation.json_schema import describe
from lite_agent.strategies.docstring import split_docstring

_CONTEXT = re.compile(r"""["']?(\w+\.)*ToolContext\b""")


def unwrapped(function: Any) -> Any:
    """The function under any `partial`s."""
    while isinstance(function, partial):
        function = function.func
    return function


@frozen
class _Analysis:
    shape: Shape
    keys: dict[str, str]  # what the model calls each parameter: its alias, or its name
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
    def _docstring(self) -> tuple[str, dict[str, str]]:
        function = unwrapped(self._function)
        text = inspect.getdoc(function)
        if not text and inspect.isfunction(type(function).__call__):
            text = inspect.getdoc(function.__call__)
        return split_docstring(text or "", self._has_parameter)

    def _has_parameter(self, name: str) -> bool:
        names = (it.name for it in self._parameters if it.kind is not it.VAR_KEYWORD)
        return name in names or name in self._analysis.keys

    @property
    def description(self) -> str:
        """The docstring without its parameters, which go in the schema."""
        return self._docstring[0]

    @cached_property
    def schema(self) -> Mapping[str, Any]:
        """The parameters' JSON schema."""
        schema = self._analysis.shape.schema
        for name, text in self._docstring[1].items():
            describe(schema["properties"].get(self._analysis.keys.get(name), {}), text)
        return schema

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The value of each parameter, under its name in the schema; or `ToolError`."""
        values: dict[str, Any] = self._analysis.shape.validate(arguments)
        return values

    def bind(self, ctx: ToolContext[Any], values: Mapping[str, Any]) -> Callable[[], Any]:
        """The call, ready to be made."""
        keywords = dict(values)
        named = {
            name: keywords.pop(key) for name, key in self._analysis.keys.items() if key in values
        }
        keywords |= named | dict.fromkeys(self._analysis.contexts, ctx)
        positional = [
            keywords.pop(it.name) for it in self._parameters if it.kind is it.POSITIONAL_ONLY
        ]
        return partial(self._function, *positional, **keywords)

    @cached_property
    def _analysis(self) -> _Analysis:
        from pydantic import Field
        from pydantic.fields import FieldInfo

        if self._parameters and self._parameters[0].name == "self":
            raise ConfigError(f"{self._name!r} is a method: pass it from an instance.")
        # What a partial has fixed is not the model's to change.
        fixed = self._function.keywords if isinstance(self._function, partial) else {}
        fields: dict[str, Any] = {}
        contexts: set[str] = set()
        others = None  # the type of any further keyword
        for parameter in self._parameters:
            name, default = parameter.name, parameter.default
            if parameter.kind is parameter.VAR_POSITIONAL:
                raise ConfigError(f"{self._name!r} takes *{name}; give it a list parameter.")
            if name in fixed:
                continue
            annotation = self._annotation(parameter)
            if parameter.kind is parameter.VAR_KEYWORD:
                if (unpacked := self._unpacked(annotation)) is not None:
                    fields |= {key: it for key, it in unpacked.items() if key not in fixed}
                    annotation = _other_items(get_args(annotation)[0])
                elif isinstance(annotation, ParamSpecKwargs):
                    annotation = Any
                others = None if fixed else annotation
            elif _is_context(annotation):
                contexts.add(name)
            elif default is parameter.empty:
                fields[name] = annotation
            elif type(default).__name__ == "_HAS_DEFAULT_FACTORY_CLASS":  # a class makes its own
                fields[name] = NotRequired[annotation]
            else:
                info = default if isinstance(default, FieldInfo) else Field(default)
                fields[name] = Annotated[annotation, info]
        keys = {name: _key(name, annotation) for name, annotation in fields.items()}
        if len(set(keys.values())) < len(keys):
            raise ConfigError(f"Two parameters of {self._name!r} have one name or alias.")
        shape = self._shape({keys[name]: it for name, it in fields.items()}, others)
        return _Analysis(shape, keys, contexts)

    def _shape(self, fields: Mapping[str, Any], others: Any) -> Shape:
        """The arguments as a `TypedDict`, which reserves no names as a model does."""
        from pydantic import ConfigDict, PydanticUndefinedAnnotation, PydanticUserError, with_config
        from pydantic_core import SchemaError
        from typing_extensions import TypedDict

        config = ConfigDict(extra="forbid" if others is None else "allow", validate_by_name=True)
        typed = {} if others in (None, Any) else {"extra_items": others}
        try:
            arguments = TypedDict("Arguments", fields, **typed)  # type: ignore[misc]
            shape = Shape(with_config(config)(arguments))
            shape.schema  # noqa: B018 - a type with no schema is to fail here
        except (PydanticUserError, PydanticUndefinedAnnotation, SchemaError, TypeError) as error:
            if len(fields) + len(typed) > 1:
                for key, annotation in fields.items():  # to name the one that is the cause
                    self._shape({key: annotation}, None)
            which = repr(*fields) if len(fields) == 1 and not typed else "with **"
            raise ConfigError(
                f"The parameter {which} of {self._name!r} has a type with no JSON form: "
                f"{getattr(error, 'message', error)}"
            ) from error
        return shape

    def _unpacked(self, annotation: Any) -> dict[str, Any] | None:
        """The keys of `Unpack[SomeTypedDict]` with their types; None for another annotation."""
        import typing_extensions

        if get_origin(annotation) not in (Unpack, typing_extensions.Unpack):
            return None
        (options,) = get_args(annotation)
        if not typing_extensions.is_typeddict(options) or _has_own_rules(options):
            raise ConfigError(
                f"{self._name!r} unpacks {options!r}. Unpack a TypedDict without type parameters, "
                "validators or pydantic config, or take this type as one parameter."
            )
        return {
            key: _qualified(self._resolved(key, hint), key in options.__required_keys__)
            for key, hint in options.__annotations__.items()
        }

    def _annotation(self, parameter: Parameter) -> Any:
        annotation = parameter.annotation
        if annotation is parameter.empty:
            return ToolContext if parameter.name == "ctx" else Any
        if isinstance(annotation, str) and _CONTEXT.match(annotation):
            return ToolContext  # its deps' type may exist for type checkers only
        return self._resolved(parameter.name, annotation)

    def _resolved(self, name: str, annotation: Any) -> Any:
        function = inspect.unwrap(unwrapped(self._function))
        scope = getattr(function, "__globals__", None) or vars(
            inspect.getmodule(function) or object
        )
        local = {it.__name__: it for it in getattr(function, "__type_params__", ())}
        holder = SimpleNamespace(__annotations__={"it": annotation})
        try:
            return get_type_hints(holder, dict(scope), local | self.namespace, include_extras=True)[
                "it"
            ]
        except NameError as error:
            raise ConfigError(
                f"The type of {name!r} in {self._name!r} cannot be found: {error}. "
                "It must be defined when the program runs, not only for type checking."
            ) from error


def _is_context(annotation: Any) -> bool:
    origin = get_origin(annotation)
    if origin in (Union, UnionType, Annotated):
        return any(map(_is_context, get_args(annotation)))
    kind = origin or annotation
    return isinstance(kind, type) and issubclass(kind, Context)


def _has_own_rules(options: Any) -> bool:
    """Whether a `TypedDict` says more than its keys' types do."""
    settings = getattr(options, "__pydantic_config__", {}).keys() - {"extra"}
    is_generic = bool(getattr(options, "__parameters__", ()))
    validators = [it for it in vars(options).values() if hasattr(it, "decorator_info")]
    return is_generic or bool(settings or validators)


def _other_items(options: Any) -> Any:
    """The type of the keys that a `TypedDict` does not name; None if it has no others."""
    from typing_extensions import NoExtraItems

    if (items := getattr(options, "__extra_items__", NoExtraItems)) is not NoExtraItems:
        return items
    return Any if getattr(options, "__pydantic_config__", {}).get("extra") == "allow" else None


def _qualified(hint: Any, is_required: bool) -> Any:
    """A key's type with one `Required` or `NotRequired` at most, and no `ReadOnly`."""
    from typing_extensions import ReadOnly

    notes: list[object] = []
    while (origin := get_origin(hint)) in (Annotated, Required, NotRequired, ReadOnly):
        hint, *more = get_args(hint)
        notes[:0] = more
        is_required = origin is Required or (is_required and origin is not NotRequired)
    hint = Annotated[hint, *notes] if notes else hint
    return hint if is_required else NotRequired[hint]


def _key(name: str, annotation: Any) -> str:
    """A parameter's name in the schema."""
    if get_origin(annotation) is NotRequired:
        (annotation,) = get_args(annotation)
    for info in reversed(getattr(annotation, "__metadata__", [])):
        if alias := getattr(info, "validation_alias", None):
            choices = getattr(alias, "choices", [alias])
            return next((it for it in choices if isinstance(it, str)), name)
    return name

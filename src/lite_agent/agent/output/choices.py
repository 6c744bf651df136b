"""The choices that a model has: one for a type or a JSON Schema, or one for each of a union's."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from lite_agent.core import ConfigError, ToolError, jsonable
from lite_agent.core.schema import Shape

_LONGEST_NAME = 46  # vendors take 64 characters, with the tool's prefix and a number


class TypeChoice:
    """A type that pydantic validates. `schema` is an object's: what is none goes under `value`."""

    def __init__(self, name: str, kind: Any) -> None:
        from pydantic import PydanticUserError, create_model

        self.name, self.type = name, kind
        try:
            self._shape = self._arguments = Shape(kind)
            self.is_wrapped = "properties" not in self._shape.schema
            if self.is_wrapped:
                self._arguments = Shape(create_model("Answer", value=(kind, ...)))
            self.schema: Mapping[str, Any] = self._arguments.schema
        except PydanticUserError as error:
            raise ConfigError(f"output={kind!r} has no JSON schema: {error.message}") from error

    def read(self, data: Any) -> Any:
        """Turn JSON data into the type, or raise `ToolError`."""
        if self.is_wrapped:
            return self._arguments.validate({"value": data}).value
        return self._shape.validate(data)

    def restore(self, data: Any) -> Any:
        """Rebuild a value that was valid, without validating it again."""
        return self._shape.restore(data)

    def has_type(self, value: object, data: Any) -> bool:
        """Whether a value, whose JSON is `data`, is made of this type's own classes."""
        try:
            return _same_classes(value, self.restore(data))
        except ToolError:
            return False


class SchemaChoice:
    """A JSON Schema, whose values are plain data. No `$ref` is fetched."""

    name = "answer"

    def __init__(self, schema: Mapping[str, Any]) -> None:
        from jsonschema import SchemaError, validators  # type: ignore[import-untyped]
        from referencing import Registry

        self.type = schema = jsonable(schema)
        draft = validators.validator_for(schema, validators.Draft202012Validator)
        try:
            draft.check_schema(schema)
        except SchemaError as error:
            raise ConfigError(f"output= is no JSON Schema: {error.message}") from error
        self._validator = draft(schema, registry=Registry())
        self.is_wrapped = schema.get("type", "object") != "object" or "properties" not in schema
        self.schema: Mapping[str, Any] = (
            _under_value(schema) if self.is_wrapped else {"type": "object", **schema}
        )

    def read(self, data: Any) -> Any:
        """A copy of valid data, or `ToolError`."""
        from jsonschema.exceptions import best_match  # type: ignore[import-untyped]
        from referencing.exceptions import Unresolvable

        try:
            fault = best_match(self._validator.iter_errors(data))
        except Unresolvable as error:
            raise ConfigError(f"The output's schema does not hold {error.ref!r}.") from error
        if fault:
            place = ".".join(map(str, fault.absolute_path)) or "answer"
            raise ToolError(f"The answer is not valid.\n- {place}: {fault.message[:500]}")
        return jsonable(data)

    restore = read

    def has_type(self, value: object, data: Any) -> bool:
        """Whether the data is valid."""
        return bool(self._validator.is_valid(data))


Choice = TypeChoice | SchemaChoice


def _under_value(schema: Mapping[str, Any]) -> dict[str, Any]:
    root = {key: schema[key] for key in ("$schema", "$defs", "definitions") if key in schema}
    inner = {key: it for key, it in schema.items() if key not in root}
    closed = {"required": ["value"], "additionalProperties": False}
    return {"type": "object", "properties": {"value": inner}, **closed, **root}


def members_of(kind: Any) -> list[Any]:
    """A union's members, through aliases and `Annotated`. One with a discriminator stays whole."""
    found = [kind]
    if get_origin(kind) in (Union, UnionType):
        found = [it for member in get_args(kind) for it in members_of(member)]
    elif get_origin(kind) is Annotated:
        inner, *notes = get_args(kind)
        if not any(getattr(it, "discriminator", None) for it in notes):
            found = [Annotated[it, *notes] for it in members_of(inner)]
    elif get_origin(kind) is None and hasattr(kind, "__value__"):  # a `type` statement
        found = members_of(kind.__value__)
    return found if found[1:] else [kind]


def choices_of(members: Sequence[Any]) -> list[Choice]:
    """A choice for each, with names that differ. `T | None` is one: null says which is meant."""
    if len(members) == 2 and NoneType in members and str not in members:
        name = _name_of(next(it for it in members if it is not NoneType))
        return [TypeChoice(name, Union[*members])]
    names: list[str] = []
    for member in members:
        name = wanted = _name_of(member)
        while name in names:
            name = f"{wanted}_{len(names) + 1}" if name == wanted else f"{name}_"
        names.append(name)
    return list(map(TypeChoice, names, members))


def _name_of(kind: Any) -> str:
    if get_origin(kind) is Annotated:
        return _name_of(get_args(kind)[0])
    own = "None" if kind is NoneType else getattr(kind, "__name__", str(kind))
    if get_origin(kind) in (Union, UnionType):  # its name differs between Python's versions
        own = ""
    words = re.findall(r"[A-Za-z0-9]+", " ".join([own, *map(_name_of, get_args(kind))]))
    return "_".join(words)[:_LONGEST_NAME] or "choice"


def has_models(value: object) -> bool:
    """Whether a value holds models or dataclasses, as opposed to data for them."""
    if (items := _items(value)) is not None:
        return any(map(has_models, items))
    return hasattr(value, "__dataclass_fields__") or hasattr(type(value), "__pydantic_fields__")


def _items(value: object) -> Sequence[object] | None:
    if isinstance(value, Mapping):
        return list(value.values())
    return value if isinstance(value, list | tuple) else None


def _same_classes(value: object, restored: object) -> bool:
    items, others = _items(value), _items(restored)
    if items is None or others is None:
        return isinstance(value, type(restored))
    return len(items) == len(others) and all(map(_same_classes, items, others))

"""Between Python types and what a model writes: a JSON schema out, validated values in."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from operator import is_
from typing import TYPE_CHECKING, Any

from lite_agent.core.errors import ToolError
from lite_agent.foundation.json_schema import Inliner, schema_generator
from lite_agent.foundation.jsonform import dumps, jsonable
from lite_agent.foundation.passive_schema import passive_schemas

if TYPE_CHECKING:
    from pydantic import TypeAdapter
    from pydantic_core import ErrorDetails, SchemaValidator

_PROBLEMS_SHOWN = 10


class Shape:
    """A type that pydantic validates."""

    def __init__(self, annotation: Any) -> None:
        from pydantic import TypeAdapter, ValidationError

        self._invalid = ValidationError
        self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        self._has_iterables = _has_generator(self._adapter.core_schema, set())

    @cached_property
    def schema(self) -> dict[str, Any]:
        """Its JSON schema. Only a type that is recursive or much used stays a reference."""
        schema = self._adapter.json_schema(schema_generator=schema_generator())
        definitions = schema.pop("$defs", {})
        for named in (schema, *definitions.values()):
            named.pop("title", None)
        return Inliner(definitions).whole(schema)

    def validate(self, data: Any) -> Any:
        """Turn JSON data into the type, or raise a `ToolError` that a model can act on."""
        while True:
            try:
                value = _read(self._adapter, data)
                return _listed(value) if self._has_iterables else value
            except self._invalid as error:
                problems = error.errors(include_url=False)
            data = jsonable(data)
            if not sum(_decode_string(data, problem) for problem in problems):
                raise ToolError(_explained(problems)) from None

    def restore(self, data: Any) -> Any:
        """Rebuild a valid value from its `jsonable` form, or raise `ToolError`.

        The user's validators, `__post_init__` and `model_post_init` do not run again, so private
        attributes have their defaults.
        """
        for restorer in self._restorers:
            try:
                value = _read(restorer, data)
                return _listed(value) if self._has_iterables else value
            except self._invalid as error:
                problems = error.errors(include_url=False)
        raise ToolError(_explained(problems))

    @cached_property
    def _restorers(self) -> list[SchemaValidator]:
        from pydantic_core import SchemaValidator

        return list(map(SchemaValidator, passive_schemas(self._adapter.core_schema)))


def _read(validator: TypeAdapter[Any] | SchemaValidator, data: Any) -> Any:
    """Validate JSON data, also where its keys stand for choices that are no strings."""
    from pydantic_core import ValidationError

    copy = None
    while True:
        try:
            return _read_json(validator, data) if copy is None else validator.validate_python(copy)
        except ValidationError as error:
            copy = jsonable(data) if copy is None else copy
            if not sum(_decode_key(copy, problem) for problem in error.errors(include_url=False)):
                raise


def _read_json(validator: TypeAdapter[Any] | SchemaValidator, data: Any) -> Any:
    try:
        text = dumps(data).encode()
    except UnicodeEncodeError:  # pydantic's parser refuses lone surrogates
        return validator.validate_python(data)
    return validator.validate_json(text)  # so that strict models take dates and enums


def _has_generator(core: object, seen: set[int]) -> bool:
    if not isinstance(core, dict | list | tuple) or id(core) in seen:
        return False
    seen.add(id(core))
    if isinstance(core, dict):
        kind, core = core.get("type"), core.values()
        if isinstance(kind, str) and kind == "generator":
            return True
    return any(_has_generator(item, seen) for item in core)


def _listed(value: Any) -> Any:
    """For an `Iterable`, pydantic gives an iterator, which the first look would use up."""
    if type(value).__name__ == "ValidatorIterator":
        return [_listed(item) for item in value]
    if type(value) in (list, tuple):
        items = [_listed(item) for item in value]
        return value if all(map(is_, items, value)) else type(value)(items)
    if type(value) is dict:
        value.update({key: _listed(item) for key, item in value.items()})
    kind = type(value)
    for name in getattr(kind, "__pydantic_fields__", getattr(kind, "__dataclass_fields__", ())):
        if (listed := _listed(item := getattr(value, name, None))) is not item:
            object.__setattr__(value, name, listed)
    return value


def _decode_string(data: Any, problem: ErrorDetails) -> bool:
    """Where a list, an object or a choice of number was sent as a string of JSON, decode it."""
    text, steps = problem["input"], problem["loc"]
    wanted: tuple[type, ...]
    if problem["type"] in ("literal_error", "enum"):
        wanted = (int, float, bool) if _offers_booleans(problem) else (int, float)
    elif problem["type"] == "union_tag_invalid":
        key = problem["ctx"]["discriminator"].strip("'")
        text, steps, wanted = isinstance(text, dict) and text.get(key), (*steps, key), (int,)
    else:
        wanted = (list, dict) if problem["type"].endswith("_type") else ()
    if not wanted or not isinstance(text, str) or "[key]" in steps:
        return False
    for name in steps:  # they also name members of unions, which are not in the data
        step = str(name) if isinstance(data, dict) else name  # a key may have been decoded
        if not _holds(data, step):
            continue
        if data[step] != text:
            data = data[step]
            continue
        try:
            decoded = jsonable(json.loads(text))
        except (ValueError, RecursionError):
            return False
        if type(decoded) in wanted:
            data[step] = decoded
            return True
    return False


def _decode_key(data: Any, problem: ErrorDetails) -> bool:
    """JSON's keys are strings. Where a choice of numbers is wanted, decode one."""
    key, steps = problem["input"], problem["loc"]
    if problem["type"] not in ("literal_error", "enum") or "[key]" not in steps:
        return False
    for step in steps[: steps.index("[key]") - 1]:
        data = data[step] if _holds(data, step) else data
    if isinstance(key, str) and isinstance(data, dict) and key in data:
        with suppress(ValueError, RecursionError):
            decoded = json.loads(key)
            if not isinstance(decoded, str | list | dict) and decoded not in data:
                data[decoded] = data.pop(key)
                return True
    return False


def _holds(data: Any, step: int | str) -> bool:
    if isinstance(data, list):
        return isinstance(step, int) and step < len(data)
    return isinstance(data, dict) and step in data


def _offers_booleans(problem: ErrorDetails) -> bool:
    """Pydantic takes True for `Literal[1]`, but "true" is no number."""
    expected = problem["ctx"]["expected"]
    return "True" in expected or "False" in expected


def _explained(problems: Sequence[ErrorDetails]) -> str:
    lines = ["The arguments are not valid, so nothing was run. Correct them and call again."]
    for problem in problems[:_PROBLEMS_SHOWN]:
        place = ".".join(map(str, problem["loc"])) or "arguments"
        got = "" if problem["type"] == "missing" else f" (got {repr(problem['input'])[:100]})"
        lines.append(f"- {place}: {problem['msg']}{got}")
    if len(problems) > _PROBLEMS_SHOWN:
        lines.append(f"- and {len(problems) - _PROBLEMS_SHOWN} more")
    return "\n".join(lines)

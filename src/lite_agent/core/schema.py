"""Between Python types and what a model writes: a JSON schema out, validated values in."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from operator import is_
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin, get_type_hints

from lite_agent.core.errors import ToolError
from lite_agent.core.jsonform import dumps, jsonable

if TYPE_CHECKING:
    from pydantic import TypeAdapter
    from pydantic.json_schema import GenerateJsonSchema
    from pydantic_core import ErrorDetails, SchemaValidator

_PROBLEMS_SHOWN = 10
_COPIES = 20  # of one definition; types that each use the next twice would double at every level
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs")
_DATA = ("default", "const", "enum", "examples")
_CONVERTERS = ("function-before", "function-wrap", "function-plain")
_NOT_SCHEMAS = ("default", "expected", "members", "metadata", "serialization")
_BOUNDS = ("gt", "ge", "lt", "le", "multiple_of", "max_digits", "decimal_places")
_CONSTRAINTS = (*_BOUNDS, "min_length", "max_length", "pattern")
_COERCIONS = ("strict", "to_lower", "to_upper", "strip_whitespace")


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
        schema = self._adapter.json_schema(schema_generator=_generator())
        definitions = schema.pop("$defs", {})
        for named in (schema, *definitions.values()):
            named.pop("title", None)
        return _Inliner(definitions).whole(schema)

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
        """Constraints tell a union's members apart, but a validator's result may be past them."""
        from pydantic_core import SchemaValidator

        attempts = (_COERCIONS, _COERCIONS + _CONSTRAINTS)
        return [SchemaValidator(_passive(self._adapter.core_schema, it)) for it in attempts]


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


def _passive(core: Any, dropped: tuple[str, ...]) -> Any:
    """Copy a core schema without the user's validators, and without the keys in `dropped`."""
    if type(core) in (list, tuple):
        return type(core)(_passive(item, dropped) for item in core)
    if not isinstance(core, dict):
        return core
    if not isinstance(kind := core.get("type"), str):  # fields or choices, by name
        return {name: _passive(item, dropped) for name, item in core.items()}
    core = {
        key: item if key in _NOT_SCHEMAS else _passive(item, dropped)
        for key, item in core.items()
        if key not in dropped
    }
    inner = core.get("schema")
    if kind == "function-plain":  # it keeps the schema of the annotated type only to serialize
        inner = _passive(core.get("serialization", {}).get("schema"), dropped)
    if kind in ("model", "dataclass"):
        return _passive_class(core)
    if kind == "typed-dict":
        return _passive_fields(core, core)
    is_validator = kind.startswith("function-") and not _converts(core["function"]["function"])
    if (is_validator or kind == "json") and inner and inner["type"] != "is-instance":
        return {"type": "chain", "steps": [inner], "ref": core["ref"]} if "ref" in core else inner
    return core


def _converts(function: Any) -> bool:
    """Whether a function is no validator, but the way that a type such as `Path` is made."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, type) and hasattr(owner, "__get_pydantic_core_schema__"):
        return not hasattr(owner, "__pydantic_fields__")
    if getattr(function, "keywords", {}).keys() & _CONSTRAINTS:  # one that follows a validator
        return False
    function = getattr(function, "func", function)
    module = getattr(function, "__module__", None) or ""
    return (
        isinstance(function, type)
        or "__get_pydantic_core_schema__" in getattr(function, "__qualname__", "")
        or module.startswith(("pydantic._internal", "pydantic.networks", "pydantic.types"))
    )


def _passive_class(core: Any) -> Any:
    """A model or a dataclass as its fields. Given the class, pydantic would use its validator."""
    from pydantic_core import PydanticUndefined
    from pydantic_core.core_schema import no_info_after_validator_function

    cls, inner = core["cls"], core["schema"]

    def build(data: Any) -> Any:
        values = {"root": data} if core.get("root_model") else data
        instance = object.__new__(cls)
        if core["type"] == "model":
            fields = {name: values.pop(name) for name in cls.model_fields}
            private = cls.__private_attributes__.items()
            defaults = {
                name: it.default_factory() if it.default_factory else it.get_default()
                for name, it in private
                if it.default_factory or it.default is not PydanticUndefined
            }
            values = {
                "__dict__": fields,
                "__pydantic_fields_set__": {*fields, *values},
                "__pydantic_extra__": values if cls.model_config.get("extra") == "allow" else None,
                "__pydantic_private__": defaults if private else None,
            }
        for name, value in values.items():
            object.__setattr__(instance, name, value)
        return instance

    schema = inner if core.get("root_model") else _passive_fields(inner, core)
    return no_info_after_validator_function(build, schema, ref=core.get("ref"))


def _passive_fields(core: Any, owner: Any) -> Any:
    """Fields as a typed dict, which reads them by the names that they were written with."""
    from pydantic_core import core_schema as cs

    fields, config = core["fields"], owner.get("config", {})
    named = fields.items() if isinstance(fields, dict) else [(it["name"], it) for it in fields]
    read = {
        name: cs.typed_dict_field(
            it["schema"],
            required=it.get("required", True) and it["schema"]["type"] != "default",
            validation_alias=[[it.get("serialization_alias", name)], [name]],
        )
        for name, it in named
        if not it.get("init_only")
    }
    skip = cs.with_default_schema(cs.is_instance_schema(Shape), on_error="omit")  # nothing passes
    for it in core.get("computed_fields", ()):
        read[it.get("alias", it["property_name"])] = cs.typed_dict_field(skip, required=False)
    return cs.typed_dict_schema(
        read,
        extras_schema=core.get("extras_schema"),
        extra_behavior=core.get("extra_behavior") or config.get("extra_fields_behavior"),
        config={"val_json_bytes": config.get("ser_json_bytes", "utf8")},
        ref=core.get("ref"),
    )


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


def describe(schema: dict[str, Any], *texts: str) -> None:
    """Add to a schema's description what it does not say yet."""
    if said := dict.fromkeys(filter(None, (schema.get("description"), *texts))):
        schema["description"] = "\n".join(said)


@cache
def _generator() -> type[GenerateJsonSchema]:
    from pydantic import PydanticInvalidForJsonSchema
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        """Makes up no titles for fields, and describes them with the strings in `Annotated`."""

        _converters = 0  # validators around this place, which may make anything of a string

        def generate_inner(self, schema: Any) -> dict[str, Any]:
            converts = schema["type"] in _CONVERTERS
            self._converters += converts
            try:
                return super().generate_inner(schema)
            finally:
                self._converters -= converts

        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

        def dict_schema(self, schema: Any) -> dict[str, Any]:
            written = super().dict_schema(schema)
            core = schema.get("keys_schema", {"type": "any"})
            keys = self.generate_inner(core)
            with suppress(RuntimeError):  # a recursive type is not defined yet
                keys = self.resolve_ref_schema(keys)
            is_converted = self._converters or core["type"] in _CONVERTERS
            if keys.get("type") in ("array", "object") and not is_converted:
                raise PydanticInvalidForJsonSchema("A key cannot be an array or an object.")
            choices = [keys["const"]] if "const" in keys else keys.get("enum", ())
            if not all(isinstance(it, str) for it in choices):
                names = [it if isinstance(it, str) else dumps(it) for it in choices]
                written["propertyNames"] = {"enum": names}
            return written

        def is_subclass_schema(self, schema: Any) -> dict[str, Any]:
            return (
                {} if self._converters else self.handle_invalid_for_json_schema(schema, "a class")
            )

        def call_schema(self, schema: Any) -> dict[str, Any]:  # a NamedTuple before pydantic 2.14
            return _with_names(schema["function"], super().call_schema(schema))

        def named_tuple_schema(self, schema: Any) -> dict[str, Any]:
            return _with_names(schema["cls"], super().named_tuple_schema(schema))

        def model_schema(self, schema: Any) -> dict[str, Any]:
            return _with_notes(schema, super().model_schema(schema))

        def dataclass_schema(self, schema: Any) -> dict[str, Any]:
            return _with_notes(schema, super().dataclass_schema(schema))

        def typed_dict_schema(self, schema: Any) -> dict[str, Any]:
            return _with_notes(schema, super().typed_dict_schema(schema))

    return Generator


def _with_names(kind: Any, schema: dict[str, Any]) -> dict[str, Any]:
    """Title a `NamedTuple`'s members, which have only positions in JSON."""
    members = schema.get("prefixItems", ())
    for name, member in zip(getattr(kind, "_fields", ()), members, strict=False):
        member.setdefault("title", name)
    return schema


def _with_notes(core: Any, schema: dict[str, Any]) -> dict[str, Any]:
    """Describe a class's fields. `core` is the class as pydantic validates it."""
    hints: dict[str, Any] = {}
    with suppress(NameError, TypeError):  # pydantic may know local names that are gone by now
        hints = get_type_hints(core.get("cls"), include_extras=True)
    for name, info in getattr(core.get("cls"), "__pydantic_fields__", {}).items():
        hints[name] = info.rebuild_annotation()
    while "schema" in core:
        core = core["schema"]
    fields = core.get("fields", {})
    named = fields.items() if isinstance(fields, dict) else [(it["name"], it) for it in fields]
    for name, field in named:
        key = alias if isinstance(alias := field.get("validation_alias"), str) else name
        if key in schema.get("properties", {}):
            describe(schema["properties"][key], *_notes(hints.get(name)))
    return schema


def _notes(annotation: Any, aliases: tuple[object, ...] = ()) -> Iterator[str]:
    """The strings and `Doc`s that `Annotated` holds, at any depth."""
    inner = get_args(annotation)
    if get_origin(annotation) is Annotated:
        notes = [getattr(it, "documentation", it) for it in inner[1:]]
        yield from (it for it in notes if isinstance(it, str))
        inner = inner[:1]
    elif hasattr(annotation, "__value__") and annotation not in aliases:  # a `type` statement
        inner, aliases = (annotation.__value__, *inner), (*aliases, annotation)
    for item in inner:
        yield from _notes(item, aliases)


class _Inliner:
    """Resolves references: small models and some servers cannot follow them."""

    def __init__(self, definitions: Mapping[str, Any]) -> None:
        self._definitions = definitions
        self._copies: Counter[str] = Counter()
        self._kept: dict[str, Any] = {}

    def whole(self, schema: dict[str, Any]) -> dict[str, Any]:
        inlined: dict[str, Any] = self._inlined(schema, ())
        while missing := [name for name, done in self._kept.items() if done is None]:
            for name in missing:
                self._kept[name] = self._inlined(self._definitions[name], (name,))
        return inlined | {"$defs": self._kept} if self._kept else inlined

    def _inlined(self, node: Any, inside: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [self._inlined(item, inside) for item in node]
        if not isinstance(node, dict):
            return node
        schema: dict[str, Any] = {}
        for key, value in node.items():
            if key in _MAPS_OF_SCHEMAS:
                schema[key] = {name: self._inlined(item, inside) for name, item in value.items()}
            elif key == "discriminator":  # its mapping is made of references
                schema[key] = {"propertyName": value["propertyName"]}
            else:
                schema[key] = value if key in _DATA else self._inlined(value, inside)
        name = schema.get("$ref", "").removeprefix("#/$defs/")
        if name not in self._definitions:
            return schema
        self._copies[name] += 1
        if name in inside or name in self._kept or self._copies[name] > _COPIES:
            self._kept.setdefault(name, None)
            return schema
        del schema["$ref"]
        definition = self._inlined(self._definitions[name], (*inside, name))
        describe(schema, definition.get("description"))
        return definition | schema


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

"""The JSON schema of a Python type, written for a model to read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin, get_type_hints

from lite_agent.foundation.jsonform import dumps
from lite_agent.foundation.passive_schema import CONVERTERS

if TYPE_CHECKING:
    from pydantic.json_schema import GenerateJsonSchema

_COPIES = 20  # of one definition; types that each use the next twice would double at every level
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs")
_DATA = ("default", "const", "enum", "examples")


def describe(schema: dict[str, Any], *texts: str) -> None:
    """Add to a schema's description what it does not say yet."""
    if said := dict.fromkeys(filter(None, (schema.get("description"), *texts))):
        schema["description"] = "\n".join(said)


@cache
def schema_generator() -> type[GenerateJsonSchema]:
    """Pydantic's generator, adapted. It is defined on first use, as pydantic is imported then."""
    from pydantic import PydanticInvalidForJsonSchema
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        """Makes up no titles for fields, and describes them with the strings in `Annotated`."""

        _converters = 0  # validators around this place, which may make anything of a string

        def generate_inner(self, schema: Any) -> dict[str, Any]:
            converts = schema["type"] in CONVERTERS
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
            is_converted = self._converters or core["type"] in CONVERTERS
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


class Inliner:
    """Resolves references: small models and some servers cannot follow them."""

    def __init__(self, definitions: Mapping[str, Any]) -> None:
        self._definitions = definitions
        self._copies: Counter[str] = Counter()
        self._kept: dict[str, Any] = {}

    def whole(self, schema: dict[str, Any]) -> dict[str, Any]:
        """The schema, with the definitions that had to stay."""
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

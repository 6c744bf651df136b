"""A pydantic core schema that converts JSON to its type, and runs none of the user's validators."""

from __future__ import annotations

from typing import Any

CONVERTERS = ("function-before", "function-wrap", "function-plain")
_NOT_SCHEMAS = ("default", "expected", "members", "metadata", "serialization")
_BOUNDS = ("gt", "ge", "lt", "le", "multiple_of", "max_digits", "decimal_places")
_CONSTRAINTS = (*_BOUNDS, "min_length", "max_length", "pattern")
_COERCIONS = ("strict", "to_lower", "to_upper", "strip_whitespace")


def passive_schemas(core: Any) -> list[Any]:
    """To be tried in order: constraints tell a union's members apart, but may no longer hold."""
    return [_passive(core, _COERCIONS), _passive(core, _COERCIONS + _CONSTRAINTS)]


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
    skip = cs.with_default_schema(cs.is_instance_schema(type), on_error="omit")  # no JSON is one
    for it in core.get("computed_fields", ()):
        read[it.get("alias", it["property_name"])] = cs.typed_dict_field(skip, required=False)
    return cs.typed_dict_schema(
        read,
        extras_schema=core.get("extras_schema"),
        extra_behavior=core.get("extra_behavior") or config.get("extra_fields_behavior"),
        config={"val_json_bytes": config.get("ser_json_bytes", "utf8")},
        ref=core.get("ref"),
    )

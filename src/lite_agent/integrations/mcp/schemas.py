"""A server's input schema, made valid, since vendors refuse a whole request for one that is not.

Nothing is dropped. What cannot stay a keyword is quoted in the description beside it.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeAlias
from urllib.parse import unquote

from jsonschema import Draft202012Validator  # type: ignore[import-untyped]

Schema: TypeAlias = dict[str, Any]

_BRANCHES = ("anyOf", "oneOf", "allOf")
_NOT_AT_ROOT = (*_BRANCHES, "not", "enum", "const")
_HOLD_ONE = (
    *("items", "contains", "additionalProperties", "propertyNames", "not", "if", "then", "else"),
    *("unevaluatedItems", "unevaluatedProperties"),
)
_HOLD_A_LIST = (*_BRANCHES, "prefixItems")
_HOLD_A_MAP = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_META = Draft202012Validator(Draft202012Validator.META_SCHEMA)


def mended(schema: Schema, faults: list[str]) -> Schema:
    """The schema as valid JSON Schema 2020-12. `faults` gains the place of each odd keyword."""
    mender = _Mender(schema, faults)
    root: Schema = mender.mend(schema, "")
    if mender.definitions:
        root["$defs"] = root.get("$defs", {}) | mender.definitions
    return root


class _Mender:
    def __init__(self, root: Schema, faults: list[str]) -> None:
        self.definitions: Schema = {}
        """Copies of what is referred to outside `$defs`, where it may not stay."""
        self._root, self._faults = root, faults
        self._names: dict[str, str] = {}

    def mend(self, schema: Any, place: str) -> Any:
        if isinstance(schema, bool):
            return schema
        if not isinstance(schema, dict):
            self._faults.append(place)
            return {"type": schema} if schema in _TYPES else _quoting({}, schema)
        if isinstance(schema.get("items"), list):  # a tuple, as drafts before 2020 wrote it
            renamed = {"items": "prefixItems", "additionalItems": "items"}
            schema = {renamed.get(key, key): it for key, it in schema.items()}
        kept, quoted = {}, {}
        for key, value in schema.items():
            here = f"{place}/{key}"
            if key in _HOLD_ONE:
                kept[key] = self.mend(value, here)
            elif key in _HOLD_A_LIST and isinstance(value, list) and value:
                kept[key] = [self.mend(it, f"{here}/{n}") for n, it in enumerate(value)]
            elif key in _HOLD_A_MAP and isinstance(value, dict):
                kept[key] = {name: self.mend(it, f"{here}/{name}") for name, it in value.items()}
            elif key == "$ref":
                if reference := self._reference(value):
                    kept[key] = reference
                else:
                    quoted[key] = value
            elif _is_valid(key, value):
                kept[key] = value
            else:
                self._faults.append(here)
                if value not in (None, [], {}):  # PHP writes an empty object as []
                    quoted[key] = value
        return _quoting(kept, quoted) if quoted else kept

    def _reference(self, reference: object) -> str | None:
        """A reference that holds in the mended schema. None if it leads outside or nowhere."""
        target = _resolved(self._root, reference)
        if not isinstance(reference, str) or target is None:
            return None
        if reference == "#" or reference.rpartition("/")[0] in ("#/$defs", "#/definitions"):
            return reference
        if reference not in self._names:
            name = self._names[reference] = f"referenced_{len(self._names) + 1}"
            self.definitions[name] = self.mend(target, reference[1:])
        return f"#/$defs/{self._names[reference]}"


def _is_valid(key: str, value: object) -> bool:
    # The metaschema is slow. Most keywords recur, and those that do not are simple to check.
    if key in ("description", "title"):
        return isinstance(value, str)
    if key == "required" and isinstance(value, list):
        return len({it for it in value if isinstance(it, str)}) == len(value)
    return key == "default" or _fits_metaschema(json.dumps({key: value}))


@lru_cache(maxsize=512)
def _fits_metaschema(keyword: str) -> bool:
    return bool(_META.is_valid(json.loads(keyword)))


def _resolved(root: Schema, reference: object) -> Schema | bool | None:
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    target: Any = root
    for step in unquote(reference).split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        try:
            target = target[int(key) if isinstance(target, list) else key]
        except (LookupError, TypeError, ValueError):
            return None
    return target if isinstance(target, dict | bool) else None


def _quoting(schema: Schema, rules: object) -> Schema:
    if rules is None:
        return schema
    quote = f"Must also match: {json.dumps(rules, ensure_ascii=False)}"
    return {**schema, "description": f"{schema.get('description', '')} {quote}".lstrip()}


def as_one_object(schema: Schema) -> Schema:
    """A valid schema with all its parameters in `properties`, and no alternatives at its root."""
    root = schema
    if isinstance(target := _resolved(schema, schema.get("$ref")), dict):
        own = {key: it for key, it in schema.items() if key != "$ref"}
        root = {**own, "allOf": [target]} if "properties" in own else {**target, **own}
    choices: dict[str, list[Any]] = {}
    for branch in _branches(root, schema, set()):
        for name, choice in branch.get("properties", {}).items():
            if choice not in choices.setdefault(name, []):
                choices[name].append(choice)
    properties = {name: {"anyOf": it} if it[1:] else it[0] for name, it in choices.items()}
    properties |= {name: it for name, it in root.get("properties", {}).items() if it}
    kept = {key: it for key, it in root.items() if key not in (*_NOT_AT_ROOT, "$schema", "$ref")}
    rules = {key: root[key] for key in _NOT_AT_ROOT if key in root}
    return _quoting({**kept, "type": "object", "properties": properties}, rules or None)


def _branches(schema: Any, root: Schema, seen: set[int]) -> Iterator[Mapping[str, Any]]:
    """The schema, and each other one that describes the same value."""
    if isinstance(schema, dict) and id(schema) not in seen:
        seen.add(id(schema))
        yield schema
        yield from _branches(_resolved(root, schema.get("$ref")), root, seen)
        for key in _BRANCHES:
            for branch in schema.get(key, ()):
                yield from _branches(branch, root, seen)

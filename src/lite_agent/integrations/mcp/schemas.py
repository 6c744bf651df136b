"""A server's input schema, made valid, since vendors refuse a whole request for one that is not.

Nothing is dropped. What cannot stay a keyword is quoted in the description beside it.
"""

from __future__ import annotations

import json
from functools import lru_cache
from typing import Any, TypeAlias

from jsonschema import Draft202012Validator  # type: ignore[import-untyped]

from lite_agent.strategies.schema_root import COMBINATORS, resolved

Schema: TypeAlias = dict[str, Any]

_HOLD_ONE = (
    *("items", "contains", "additionalProperties", "propertyNames", "not", "if", "then", "else"),
    *("unevaluatedItems", "unevaluatedProperties"),
)
_HOLD_A_LIST = (*COMBINATORS, "prefixItems")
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
        target = resolved(self._root, reference)
        if not isinstance(reference, str) or not isinstance(target, dict | bool):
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


def _quoting(schema: Schema, rules: object) -> Schema:
    if rules is None:
        return schema
    quote = f"Must also match: {json.dumps(rules, ensure_ascii=False)}"
    return {**schema, "description": f"{schema.get('description', '')} {quote}".lstrip()}

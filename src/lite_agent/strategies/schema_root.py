"""A JSON schema with one plain object at its root, which vendors and code mode both need."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias
from urllib.parse import unquote

from lite_agent.core import dumps

JSON: TypeAlias = dict[str, Any]

COMBINATORS = ("allOf", "anyOf", "oneOf")
_NOT_AT_ROOT = (*COMBINATORS, "enum", "const", "not")


def as_one_object(schema: JSON) -> JSON:
    """The schema with all its parameters in `properties`, and its root's rules in words."""
    return with_rule(*split_root(schema))


def split_root(schema: JSON) -> tuple[JSON, JSON]:
    """An object with the properties of all the root's branches, and the rules that it lacks."""
    properties, required = _parameters(schema, schema, {})
    root = {**target(schema, schema), **schema, "type": "object", "properties": properties}
    rules = {key: root[key] for key in _NOT_AT_ROOT if key in root}
    root = {key: it for key, it in root.items() if key not in (*rules, "$ref", "$schema")}
    if required:
        root["required"] = required
    return root, rules


def with_rule(schema: JSON, rule: JSON) -> JSON:
    """The schema, with a rule that cannot stay a keyword in its description."""
    if not rule:
        return schema
    words = f"The arguments must also match this schema: {dumps(rule, compact=True)}"
    return {**schema, "description": f"{schema.get('description', '')} {words}".lstrip()}


def _parameters(node: Any, root: JSON, known: dict[int, Any]) -> tuple[JSON, list[Any]]:
    """The properties that a schema and its branches have, and those that are always required."""
    if not isinstance(node, dict):
        return {}, []
    if id(node) in known:
        found: tuple[JSON, list[Any]] = known[id(node)]
        return found
    known[id(node)] = {}, []  # for a branch that refers back to this
    own = node.get("properties")
    properties = dict(own) if isinstance(own, dict) else {}
    required = list(node.get("required", ()))
    for part in [target(node, root) or None, *branches(node, "allOf")]:
        more, also_required = _parameters(part, root, known)
        for name, it in more.items():
            properties[name] = _both(properties[name], it) if name in properties else it
        required += also_required
    for key in ("anyOf", "oneOf"):
        choices = [_parameters(it, root, known) for it in branches(node, key)]
        options: dict[str, list[Any]] = {}
        for more, _ in choices:
            for name, it in more.items():
                options.setdefault(name, []).append(it)
        for name, schemas in options.items():
            properties.setdefault(name, combined("anyOf", schemas))
        if choices:
            required += [it for it in choices[0][1] if all(it in names for _, names in choices)]
    known[id(node)] = properties, unique(required)
    return properties, unique(required)


def branches(schema: JSON, key: str) -> list[Any]:
    """The schemas that a keyword lists."""
    return listed if isinstance(listed := schema.get(key), list) else []


def _both(first: Any, second: Any) -> Any:
    if isinstance(first, dict) and isinstance(second, dict) and first | second == second | first:
        return first | second
    return combined("allOf", [first, second])


def combined(key: str, schemas: Iterable[Any]) -> Any:
    """The schemas under a keyword such as `anyOf`, which one alone does not need."""
    distinct: list[Any] = [{} if it is True else it for it in unique(schemas)]
    return distinct[0] if len(distinct) == 1 else {key: distinct}


def unique(items: Iterable[Any]) -> list[Any]:
    """JSON values without repeats."""
    return list({dumps(item): item for item in items}.values())


def target(schema: JSON, root: JSON) -> Mapping[str, Any]:
    """What a schema's `$ref` stands for; empty if it has none."""
    return found if isinstance(found := resolved(root, schema.get("$ref")), dict) else {}


def resolved(root: JSON, ref: object) -> Any:
    """The part of a schema that a reference names, or None."""
    if not isinstance(ref, str) or ref.partition("/")[0] != "#":
        return None
    node: Any = root
    try:
        for step in unquote(ref).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            node = node[int(key) if isinstance(node, list) else key]
    except (LookupError, TypeError, ValueError):
        return None
    return node

"""JSON as the kernel writes it: always valid, always UTF-8, and equal when read back."""

from __future__ import annotations

import json
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence, Set
from math import isfinite
from typing import Any

MAX_DEPTH = 100
"""How deeply arguments, results and stored data may nest."""

_ENCODER = json.JSONEncoder(ensure_ascii=False)  # `json.dumps` would make one for each call
_SCALARS = frozenset({str, int, bool, type(None)})


def jsonable(value: object, fallback: Callable[[Any], object] | None = None) -> Any:
    """Copy a value as plain JSON data, or raise `ValueError`.

    NaN and the infinities become strings. Bytes become text, or base64 if they are not UTF-8.
    Models, dataclasses, dates and the like are converted by pydantic, and the rest by `fallback`.
    """
    return _plain(value, fallback, 0)


def _plain(value: Any, fallback: Callable[[Any], object] | None, depth: int) -> Any:
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind is float:
        return value if isfinite(value) else json.dumps(value)
    if depth >= MAX_DEPTH:
        raise ValueError(f"the value nests more than {MAX_DEPTH} levels deep, or contains itself")
    depth += 1
    if kind is dict or isinstance(value, Mapping):
        return {
            key if type(key) is str else _key(key, fallback): (
                item if type(item) in _SCALARS else _plain(item, fallback, depth)
            )
            for key, item in value.items()
        }
    if kind is list:
        return [_plain(item, fallback, depth) for item in value]
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return b64encode(value).decode()
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_plain(item, fallback, depth) for item in value]
    if isinstance(value, Set):
        return sorted((_plain(item, fallback, depth) for item in value), key=repr)

    from pydantic_core import to_jsonable_python

    return _plain(to_jsonable_python(value, by_alias=True, fallback=fallback), fallback, depth)


def _key(key: object, fallback: Callable[[Any], object] | None) -> str:
    plain = jsonable(key, fallback)
    return plain if isinstance(plain, str) else json.dumps(plain)


def dumps(data: object) -> str:
    """JSON data as text, with no escapes that it does not need."""
    return _ENCODER.encode(data)


def digest(value: object) -> str:
    """Fingerprint JSON data, whatever the order of its keys."""
    from hashlib import sha256  # loading OpenSSL would be a twentieth of the package's import

    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]

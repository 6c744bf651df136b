"""The one way from a Python value to JSON: always valid, and never with a part left out."""

from __future__ import annotations

import json
import os
from collections.abc import (
    Callable,
    ItemsView,
    Iterator,
    KeysView,
    Mapping,
    Sequence,
    Set,
    ValuesView,
)
from dataclasses import fields, is_dataclass
from functools import lru_cache, partial
from math import isfinite
from types import SimpleNamespace
from typing import Any, TypeAlias

MAX_DEPTH = 100
"""How deeply arguments, results and stored data may nest."""

_Fallback: TypeAlias = Callable[[Any], object] | None

_SCALARS = frozenset({str, int, bool, type(None)})


def jsonable(value: object, fallback: _Fallback = None) -> Any:
    """Copy a value as plain JSON data, or raise `ValueError`.

    NaN, the infinities and bytes in UTF-8 become strings. Arrays and tables become lists. Models,
    dates and the like are converted by pydantic. `fallback` is given what has no JSON form.
    """
    return _plain(value, fallback, 0)


def dumps(value: object, fallback: _Fallback = None, *, compact: bool = False) -> str:
    """Write `jsonable(value, fallback)` as text, with no escapes that it does not need."""
    encode = _encoder(fallback, compact)
    try:
        return encode(value)  # most values are plain data already, and need no copy
    except (ValueError, TypeError):
        return encode(jsonable(value, fallback))


def digest(value: object) -> str:
    """Fingerprint JSON data, whatever the order of its keys."""
    from hashlib import sha256  # loading OpenSSL would be a twentieth of the package's import

    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def random_id(size: int = 8) -> str:
    """So many random bytes, in hex."""
    return os.urandom(size).hex()


@lru_cache(16)
def _encoder(fallback: _Fallback, compact: bool) -> Callable[[object], str]:
    return json.JSONEncoder(
        ensure_ascii=False,
        allow_nan=False,
        separators=(",", ":") if compact else None,
        default=partial(jsonable, fallback=fallback),
    ).encode


def _plain(value: Any, fallback: _Fallback, depth: int) -> Any:
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind is float:
        return value if isfinite(value) else json.dumps(value)
    if depth >= MAX_DEPTH:
        raise ValueError(f"the value nests more than {MAX_DEPTH} levels deep, or contains itself")
    depth += 1
    if kind is list:
        return [_plain(item, fallback, depth) for item in value]
    if kind is dict:
        data = {
            key if type(key) is str else _key(key, fallback): (
                item if type(item) in _SCALARS else _plain(item, fallback, depth)
            )
            for key, item in value.items()
        }
        # Of keys such as 1 and "1" an object would keep only one, so then it is a list of pairs.
        return data if len(data) == len(value) else _plain(value.items(), fallback, depth - 1)
    if (items := _items(value)) is not None:
        if len(unique := dict(items)) < len(items):  # as in a multidict, or a join
            return _plain(items, fallback, depth - 1)
        return _plain(unique, fallback, depth - 1)
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return _plain(_unknown(value, fallback), fallback, depth)
    if isinstance(
        value, Sequence | Iterator | KeysView | ValuesView | ItemsView
    ) and not isinstance(value, str):
        return [_plain(item, fallback, depth) for item in value]
    if isinstance(value, Set):
        return sorted((_plain(item, fallback, depth) for item in value), key=repr)
    return _plain(_converted(value, fallback), fallback, depth)


def _key(key: object, fallback: _Fallback) -> str:
    plain = jsonable(key, fallback)
    return plain if isinstance(plain, str) else json.dumps(plain)


def _items(value: Any) -> list[tuple[Any, Any]] | None:
    """The items of a mapping or of a database's row; None for any other value."""
    if isinstance(value, Mapping):
        return list(value.items())
    if hasattr(type(value), "keys") and isinstance(value, Sequence):
        return list(zip(value.keys(), value, strict=True))  # type: ignore[attr-defined]
    return None


def _converted(value: Any, fallback: _Fallback) -> object:
    """An object as simpler values. Libraries are known by their methods, and never imported."""
    kind = type(value)
    if is_dataclass(kind) and not hasattr(kind, "__pydantic_serializer__"):
        return {field.name: getattr(value, field.name) for field in fields(kind)}
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if hasattr(kind, "reset_index") and hasattr(kind, "iloc"):
        return _from_pandas(value)
    if hasattr(kind, "to_datetime64") or hasattr(kind, "to_timedelta64"):
        return value.isoformat()  # pydantic drops nanoseconds, and reads NaT as the year 1
    if kind.__name__ == "NAType":
        return None
    if hasattr(kind, "__array_interface__") and hasattr(kind, "dtype"):
        if value.dtype.names:
            return {name: value[name] for name in value.dtype.names}
        return (value.astype(str) if value.dtype.kind in "mM" else value).tolist()
    if hasattr(kind, "shape") or hasattr(kind, "__array__"):
        for method in ("to_dicts", "to_pylist", "tolist", "to_list"):  # Polars, Arrow, tensors
            if hasattr(kind, method):
                return getattr(value, method)()

    from pydantic_core import PydanticSerializationError, to_jsonable_python

    def convert_unknown(inner: object) -> object:
        return _unknown(inner, fallback) if inner is value else jsonable(inner, fallback)

    try:
        return to_jsonable_python(value, by_alias=True, fallback=convert_unknown)
    except (PydanticSerializationError, UnicodeDecodeError) as error:
        raise ValueError(f"the type {kind.__name__} has no JSON form: {error}") from error


def _from_pandas(table: Any) -> object:
    """A row for each record. The index is kept, unless it only counts the rows."""
    index = table.index
    is_labelled = index.names != [None] or index.tolist() != list(range(len(index)))
    if table.ndim == 1:
        if not is_labelled:
            return table.tolist()
        return table.to_dict() if index.is_unique else list(table.items())
    if is_labelled:
        table = table.reset_index(allow_duplicates=True)
    if table.columns.is_unique:
        return table.to_dict("records")
    return {"columns": table.columns, "data": table.itertuples(index=False, name=None)}


def _unknown(value: object, fallback: _Fallback) -> object:
    if fallback is None:
        raise no_json_form(value)
    return fallback(value)


def no_json_form(value: object) -> ValueError:
    """The error for a value that JSON cannot carry."""
    if isinstance(value, bytes | bytearray):
        return ValueError(
            "bytes that are not UTF-8 have no JSON form; encode them as base64, or return them "
            "as an Image or a Document"
        )
    return ValueError(f"the type {type(value).__name__} has no JSON form; use text or plain data")

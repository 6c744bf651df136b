"""An entry as a checkpointer sees it: one line of JSON. docs/sessions.md describes the format."""

from __future__ import annotations

import json
import time
from dataclasses import fields, is_dataclass
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, get_args

from lite_agent.core.entries import Entry, Unknown
from lite_agent.core.frozen import frozen
from lite_agent.core.history import History
from lite_agent.core.jsonform import jsonable

if TYPE_CHECKING:
    from pydantic import TypeAdapter

VERSION = 1

_TAGS = ("kind", "role", "type")
_KINDS = {kind.__dataclass_fields__["kind"].default: kind for kind in get_args(Entry)}


@frozen
class Stored:
    """An entry with its envelope: the id of its log, who wrote it, and the Unix time."""

    entry: Entry
    log: str
    writer: str
    at: float


def encode(entry: Entry, log: str, writer: str) -> bytes:
    """Write an entry as valid UTF-8 with no NUL and nothing that anyone takes for a line end."""
    now = time.time_ns() // 10**6 / 1000
    data = {"v": VERSION, "log": log, "writer": writer, "at": now, "kind": entry.kind}
    text = _ENCODER.encode(data | _data_of(entry))
    if not text.isascii():
        for line_end in "\x85\u2028\u2029":
            text = text.replace(line_end, f"\\u{ord(line_end):04x}")
    # UTF-8 lacks only lone surrogates, and Python's escape for those is also JSON's.
    return text.encode(errors="backslashreplace")


def read_back(entry: Entry, line: bytes) -> Entry:
    """What `decode` will make of the line that an entry was written as, found sooner."""
    try:
        read: Entry = _adapter(_KINDS[entry.kind]).validator.validate_json(line)
    except ValueError:  # pydantic's parser refuses lone surrogates and deep nesting; ours may not
        return decode(line).entry
    return read


def decode(line: bytes) -> Stored:
    """Read an entry, or raise `ValueError` with what is wrong with it."""
    from pydantic import ValidationError

    try:
        data = json.loads(bytes(line))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON ({error})") from error
    match data:
        case {"v": int(version)} if version > VERSION:
            raise ValueError(
                f"it has format version {version}, and this release of lite-agent reads up to "
                f"version {VERSION}; upgrade lite-agent"
            )
        case {"v": 1, "log": str(log), "writer": str(writer), "at": float(at) | int(at)}:
            kind = data.get("kind")
        case _:
            raise ValueError("it lacks the fields v, log, writer and at")
    if not isinstance(kind, str):
        raise ValueError("it has no kind")
    try:
        entry = _adapter(_KINDS.get(kind, Unknown)).validate_python(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    return Stored(entry, log, writer, at)


def _data_of(value: Any) -> Any:
    defaults = _defaults(value.__class__)
    if defaults is None:
        return list(value) if isinstance(value, History) else jsonable(value, fallback=str)
    data = {}
    for name, default in defaults:
        item = getattr(value, name)
        if item != default or name in _TAGS:
            data[name] = item
    return data


@lru_cache(256)
def _defaults(kind: Any) -> list[tuple[str, object]] | None:
    return [(item.name, item.default) for item in fields(kind)] if is_dataclass(kind) else None


@cache
def _adapter(kind: Any) -> TypeAdapter[Entry]:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


_ENCODER = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_data_of
)

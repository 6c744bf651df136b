"""Convex's values as the JSON that programs read and write. No I/O.

What JSON lacks is an object with one key. No field of Convex's begins with `$`, so none is misread.
"""

from __future__ import annotations

import json
import math
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any

from convex import ConvexInt64, convex_to_json

from lite_agent.core import ToolError

FORMS = (
    'A 64-bit integer is {"$int64": "123"}, bytes are {"$bytes": "<base64>"}, '
    'and {"$float64": "NaN"} may also hold "Infinity" or "-Infinity".'
)

_LARGEST_EXACT = 2**53


def to_arguments(args: Mapping[str, Any]) -> dict[str, Any]:
    """A function's arguments for the client, or `ToolError` if Convex could not take them."""
    try:
        arguments = {key: _to_convex(it) for key, it in args.items()}
        json.dumps(convex_to_json(arguments), ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise ToolError("Nothing was sent: Convex takes no text with a lone surrogate.") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise ToolError(f"Nothing was sent: {str(error)[:300]} ({FORMS})") from None
    return arguments


def from_convex(value: object) -> Any:
    """What the client gave, as JSON data. A whole number is an `int`, so a program can count."""
    match value:
        case dict():
            return {key: from_convex(it) for key, it in value.items()}
        case list():
            return [from_convex(it) for it in value]
        case bytes():
            return {"$bytes": b64encode(value).decode()}
        case ConvexInt64():
            return {"$int64": str(value.value)}
        case float() if not math.isfinite(value):
            return {"$float64": json.dumps(value)}
        case float() if value.is_integer() and abs(value) <= _LARGEST_EXACT:
            return value if str(value) == "-0.0" else int(value)
    return value


def _to_convex(value: Any) -> Any:
    match value:
        case {"$int64": str() | int() as digits} if len(value) == 1:
            return ConvexInt64(int(digits))
        case {"$bytes": str(text)} if len(value) == 1:
            return b64decode(text, validate=True)
        case {"$float64": "NaN" | "Infinity" | "-Infinity" as name} if len(value) == 1:
            return float(name)
        case Mapping():
            return {key: _to_convex(it) for key, it in value.items()}
        case list() | tuple():
            return [_to_convex(it) for it in value]
    return value

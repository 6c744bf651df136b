"""How long a vendor asks to be left alone. It may say so in a header, a field or a sentence."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from math import isfinite

_HEADERS = {"retry-after-ms": 0.001, "x-ms-retry-after-ms": 0.001, "retry-after": 1.0}
_UNITS = {"ms": 0.001, "mil": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_NUMBER = r"\d{1,15}(?:\.\d{1,15})?"
_AMOUNT = re.compile(
    rf"({_NUMBER}) ?(ms|milliseconds?|s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?)(?![a-z])"
)
_DURATION = re.compile(rf"(?:{_AMOUNT.pattern} ?){{1,4}}")
_SENTENCE = re.compile(rf"(?:(?:try again|retry|resets?) (?:in|after)|wait) ({_DURATION.pattern})")
_FIELD = re.compile(
    rf"(retry[_-]?(?:after|delay)(?:[_-]?(?:ms|seconds))?|x-ratelimit-reset)\\*['\"]: ?\\*['\"]?"
    rf"({_DURATION.pattern}|{_NUMBER})"
)
_RESET = re.compile(r"rate-?limit.*reset")
_SEARCHED = 20_000
_EPOCH_SECONDS, _EPOCH_MILLISECONDS = 1e9, 1e12


def wait_asked(headers: Mapping[str, str], body: object, *, rate_limited: bool) -> float | None:
    """The seconds to wait, from the most exact hint that there is."""
    hints = [_seconds(headers.get(name, ""), unit) for name, unit in _HEADERS.items()]
    text = str(body)[:_SEARCHED].lower()
    if sentence := _SENTENCE.search(text):
        hints.append(_seconds(sentence[1]))
    if field := _FIELD.search(text):
        hints.append(_seconds(field[2], 0.001 if field[1].endswith("ms") else 1))
    if rate_limited:
        hints.append(_until_reset(headers))
    return next((hint for hint in hints if hint is not None), None)


def _until_reset(headers: Mapping[str, str]) -> float | None:
    """When the limits that are used up start anew. Every reply also lists those that are not."""
    waits = [
        _seconds(value)
        for name, value in headers.items()
        if _RESET.search(name) and headers.get(name.replace("reset", "remaining"), "0") == "0"
    ]
    return max(filter(None, waits), default=None)


def _seconds(text: str, unit: float = 1) -> float | None:
    """Read a number of `unit`s, a duration such as "1m30s", or a point in time."""
    if _DURATION.fullmatch(text):
        return sum(
            float(number) * (_UNITS.get(name[:3]) or _UNITS[name[0]])
            for number, name in _AMOUNT.findall(text)
        )
    try:
        seconds = float(text) * unit
    except ValueError:
        return _until_date(text)
    if not isfinite(seconds) or seconds < 0:
        return None
    if seconds < _EPOCH_SECONDS:
        return seconds
    return max(0.0, (seconds if seconds < _EPOCH_MILLISECONDS else seconds / 1000) - time.time())


def _until_date(text: str) -> float | None:
    from email.utils import parsedate_to_datetime

    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        try:
            date = parse(text)
            return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
        except (ValueError, OverflowError):
            continue
    return None

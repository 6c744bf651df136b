"""The numbers in a server's complaint that a request is too long."""

from __future__ import annotations

import re

_N = r"(\d[\d,]{1,12})"
_WINDOW = (
    rf"> {_N} maximum",
    rf"context limit: \d+ \+ \d+ > {_N}",
    rf"number of tokens allowed \({_N}",
    rf"(?:context[ _](?:length|window|size|limit)|(?:model|prompt|input) length|max_model_len"
    rf"|token limit|configured limit)(?: is| of| only|[:=]| \(| )+{_N}",
    rf"{_N} maximum context",
    rf"window of \S+ holds {_N}",
    rf"must be <= {_N}",
    rf"input length should be \[1, {_N}",
)
_USED = (
    rf"too long: {_N} tokens",
    rf"(?:resulted in|prompt has|request has|prompt contains) {_N}",
    rf"(?:request|token count) \({_N}",
    rf"\({_N} in the messages",
)
_ALLOWANCE = re.compile(rf"tokens per .{{0,24}}limit:? {_N}", re.IGNORECASE)


def allowance(message: str) -> int | None:
    """The tokens that a rate limit allows in all, and so in one request."""
    found = _ALLOWANCE.search(message)
    return int(found[1].replace(",", "")) if found else None


def stated(message: str) -> tuple[int | None, int | None]:
    """The window, and the request's tokens, as far as a message tells them."""
    return _first(_WINDOW, message), _first(_USED, message)


def _first(patterns: tuple[str, ...], message: str) -> int | None:
    for pattern in patterns:
        if found := re.search(pattern, message, re.IGNORECASE):
            return int(found[1].replace(",", "")) or None
    return None

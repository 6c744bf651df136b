"""Taking known secrets out of what leaves the host. No I/O."""

from __future__ import annotations

import json
import re
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

from lite_agent.core import ConfigError

_SHORTEST = 8


class Redactor:
    """Replaces secrets, as they are and as URLs, JSON, `repr` and base64 write them."""

    def __init__(self, secrets: Iterable[str]) -> None:
        listed = [secrets] if isinstance(secrets, str) else list(secrets)
        if not all(isinstance(it, str) and len(it) >= _SHORTEST for it in listed):
            raise ConfigError(f"secrets= takes strings of {_SHORTEST} characters or more.")
        forms = sorted({form for it in listed for form in _forms(it)}, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, forms))) if forms else None

    def __call__(self, data: Any) -> Any:
        """JSON data without the secrets."""
        if self._pattern is None:
            return data
        if isinstance(data, str):
            return self._pattern.sub("[secret]", data)
        if isinstance(data, list):
            return [self(item) for item in data]
        if isinstance(data, dict):
            return {self(key): self(item) for key, item in data.items()}
        return "[secret]" if self._pattern.search(str(data)) else data


def _forms(secret: str) -> Iterator[str]:
    yield from (secret, quote(secret), quote(secret, safe=""), quote_plus(secret))
    yield from (json.dumps(secret)[1:-1], repr(secret)[1:-1])
    raw = secret.encode()
    for encode in (b64encode, urlsafe_b64encode):
        yield encode(raw).decode()
        # Inside a longer text, as in Basic authentication, it can start at any of three offsets.
        for skipped in range(3):
            inner = raw[skipped:]
            yield encode(inner[: len(inner) // 3 * 3]).decode()

"""JSON as a guardrail's check reads it: an escape must not hide a word from the check.

In `"a\\nsecret"` the word follows an `n`, and `"M\\u00fcller"` is not how the name is spelled.
"""

from __future__ import annotations

import json
import re

_FENCE = re.compile(r"^```\w*|```$")
_OBJECT = re.compile(r'\{\s*"')
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])++')
_CONTROL = re.compile(r"[\x00-\x1f]")


def unescaped(text: str) -> str:
    """JSON with only its quotes and backslashes escaped. Other text stays as it is."""
    if "\\" not in text or not _is_json(text):
        return text
    return _ESCAPES.sub(_characters, text)


def escaped(text: str) -> str:
    """Make valid JSON again of what `unescaped` gave, after a rewrite."""
    if not _is_json(text):
        return text
    return _STRING.sub(lambda string: _CONTROL.sub(_escape, string[0]), text)


def _characters(escapes: re.Match[str]) -> str:
    characters: str = json.loads(f'"{escapes[0]}"')
    return characters.replace("\\", "\\\\").replace('"', '\\"')


def _escape(control: re.Match[str]) -> str:
    return json.dumps(control[0])[1:-1]


def _is_json(text: str) -> bool:
    """An object counts even if it is cut, since a part of it is streamed as output."""
    body = _FENCE.sub("", text.strip()).lstrip()
    if _OBJECT.match(body):
        return True
    try:
        json.loads(body, strict=False)
    except (ValueError, RecursionError):
        return False
    return True

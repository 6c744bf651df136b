"""Llama's calls in the style of Python: `[add(a=1), now()]`. Nothing is evaluated."""

from __future__ import annotations

import re
from typing import Any

from lite_agent.core import ToolCall
from lite_agent.strategies.plaintext import loose_json
from lite_agent.strategies.plaintext.call_forms import CallForms

_TOKEN = re.compile(
    r""" "(?:[^"\\]++|\\.)*+"? | '(?:[^'\\]++|\\.)*+'? | ([\w.-]++)(\(|\s*+=)? | \) """,
    re.VERBOSE | re.DOTALL,
)
_COMPREHENSION = re.compile(r"\)\s++for\s")


def openings(forms: CallForms) -> list[str]:
    """How a list of calls can begin."""
    return [f"[{name}(" for name in forms.schemas]


def calls_in(raw: str, forms: CallForms) -> list[ToolCall]:
    """The calls in a list that has one of the `openings`; none, if it is a comprehension."""
    try:
        return forms.declared(_parse(raw), raw)
    except ValueError:
        name = raw[1:].partition("(")[0]
        return [] if _COMPREHENSION.search(raw) else [forms.malformed(raw, name)]


def _parse(raw: str) -> Any:
    """Respell the calls as JSON. An argument without a name, or that is no literal, breaks it."""
    in_call = False

    def respelled(token: re.Match[str]) -> str:
        nonlocal in_call
        if token[2] == "(" and not in_call:
            in_call = True
            return f'{{"name": "{token[1]}", "arguments": {{'
        if token[0] == ")" and in_call:
            in_call = False
            return "}}"
        return f'"{token[1]}":' if token[2] and token[2] != "(" else token[0]

    return loose_json.parse(_TOKEN.sub(respelled, raw))

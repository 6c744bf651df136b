"""Writes text into a prompt so that it cannot be taken for a call, a result or a turn's end."""

from __future__ import annotations

import re

from lite_agent.core import Content, Document, Text, ToolResult, dumps
from lite_agent.strategies.plaintext.call_forms import ARGUMENT_KEYS, LIST_KEYS
from lite_agent.strategies.providers.wire.encoding import document_text, flagged_content, titled

_TAG = (
    r"<(?=\||\uff5c|/?(?:tool|TOOLCALL|function|parameter|think|(?:start|end)_of_turn|s>))"
    r"|\[(?=/?(?:TOOL_|THINK|INST|ARGS|AVAILABLE_TOOLS|SYSTEM_PROMPT))"
)
_LABEL = (
    r"(?:(?=Thought|Action|Observation|Final Answer)|(?<![^\n *_#>])(?=\w))"
    r"(?i:(?=(?:thought|action|action input|observation|final answer)[ \d*_]{0,6}:))."
)
_CALL_KEY = rf"""\b(?:{"|".join([*ARGUMENT_KEYS, *LIST_KEYS])})["']\s*+:|["']final["']"""
_LIST_OF_CALLS = r"\A\s*+(?:functools\[|\[[\w.-]++\()"

_TAGS = re.compile(_TAG)
_MARKS = re.compile(f"{_TAG}|{_LABEL}")
_SUSPECT = re.compile(f"{_TAG}|{_LABEL}|{_CALL_KEY}|{_LIST_OF_CALLS}")
# An escape is matched whole, so that its letter is never taken for the start of a label.
_IN_STRING = re.compile(rf"\\(?:u....|.)|{_TAG}|{_LABEL}|\{{(?= *')")


def as_json(value: object) -> str:
    """One line of JSON, in which every tag is spelled with an escape."""
    return _TAGS.sub(_escaped, dumps(value, str))


def as_string(text: str) -> str:
    """A JSON string that holds no call, even if a model repeats it word for word."""
    written = dumps(text)
    return _IN_STRING.sub(_escaped, written) if _SUSPECT.search(text) else written


def as_data(text: str) -> str:
    """The text itself; or, if any of it looks like protocol, the JSON string of it."""
    return as_string(text) if _SUSPECT.search(text) else text


def as_prose(text: str) -> str:
    """The model's own words, with a zero-width space in each tag or label."""
    return _MARKS.sub("\\g<0>\u200b", text)


def split_result(result: ToolResult) -> tuple[str, list[Content]]:
    """A result's words, which include its text documents, and its other attachments."""
    lines: list[str] = []
    attached: list[Content] = []
    for part in flagged_content(result):
        if isinstance(part, Text):
            lines.append(part.text)
        elif isinstance(part, Document) and _SUSPECT.search(text := _words(part)):
            lines.append(text)  # a provider would paste it in unquoted
        else:
            attached.append(part)
    return "\n".join(lines) or "(attached)", attached


def _words(document: Document) -> str:
    text = document_text(document)
    return titled(document, text) if text else ""


def _escaped(found: re.Match[str]) -> str:
    return found[0] if found[0][0] == "\\" else f"\\u{ord(found[0]):04x}"

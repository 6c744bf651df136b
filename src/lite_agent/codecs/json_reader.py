"""Reads a reply under `JSONCodec`. Prose, and JSON in neither of its forms, is an answer."""

from __future__ import annotations

import re
from typing import Any

from lite_agent.core import dumps
from lite_agent.strategies.plaintext import loose_json
from lite_agent.strategies.plaintext.cursor import Steps
from lite_agent.strategies.plaintext.reader import Reader

_TEXT_KEYS = ("text", "answer", "content", "response", "message")
_FINAL_TYPES = ("final", "final_answer")
_CALL_TYPES = ("tool_calls", "tool_call")
_LIKE_CALLS = ("tool_use", "function_call")
_RESULT_TYPES = ("tool_result", "tool_results")

_ANSWER = re.compile(rf'\{{\s*"type"\s*:\s*"final"\s*,\s*"(?:{"|".join(_TEXT_KEYS)})"\s*:\s*"')
_PROTOCOL = re.compile(r"""["'](?:type["']\s*+:\s*+["'](?:tool_|final)|(?:tool_)?calls["']\s*+:)""")
_OWN_FORM = re.compile(r'\{\s*"type"\s*:\s*"(?:tool_calls|final)"')
_BROKEN = "It is not complete and valid JSON."


class JSONReader(Reader):
    """The text of a `final` object streams as it arrives, if its `type` comes first."""

    LEAD_IN = 200

    may_be_stopped = False
    """Whether one of the user's stop sequences may have ended the answer."""

    def _begin(self) -> Steps[None]:
        self._say((yield from self._cursor.run()))
        if (yield from self._cursor.peek()) == "{":
            yield from self._json()

    def _at(self, mark: str) -> Steps[None]:
        if mark == "{" and self._is_in_code() and (yield from self._cursor.match(_OWN_FORM, 40)):
            yield from self._json()
        else:
            yield from super()._at(mark)

    def _json(self) -> Steps[None]:
        head = yield from self._cursor.match(_ANSWER, 100)
        if head and not self._draft.calls:
            self._cursor.skip(head[0])
            yield from self._stream_answer()
            return
        raw = yield from loose_json.written(self._cursor)
        try:
            value = loose_json.parse(raw)
        except ValueError:
            self._broken(raw)
        else:
            yield from self._value(value, raw)

    def _stream_answer(self) -> Steps[None]:
        self._draft.begin_answer()
        is_closed = yield from loose_json.stream_string(self._cursor, self._draft.verbatim)
        rest = (yield from loose_json.written(self._cursor, depth=1)).strip()
        if rest:
            try:
                loose_json.parse('{"text": ""' + rest)
            except ValueError:  # a quote without its backslash has cut the answer short
                self.problem = _BROKEN
        elif not is_closed and not self.may_be_stopped:
            self.problem = _BROKEN
        yield from self._drop_rest()

    def _broken(self, raw: str) -> None:
        if self._forms.names_a_tool(raw) or (self._draft.calls and _PROTOCOL.search(raw)):
            self._add([self._forms.malformed(raw)])
        elif (self._draft.blank and not self._draft.calls) or _PROTOCOL.search(raw):
            self.problem = _BROKEN
            self._draft.tag()
            self._draft.muted = True
        else:
            self._say(raw)

    def _value(self, value: Any, raw: str) -> Steps[None]:
        if isinstance(value, list) and len(value) == 1 and _is_envelope(value[0]):
            value = value[0]
        kind = value.get("type") if isinstance(value, dict) else None
        form, calls = str(kind).lower(), self._forms.recognised(value)
        is_declared = form in _CALL_TYPES or (form in _LIKE_CALLS and self._forms.names_a_tool(raw))
        if calls or is_declared:
            if (yield from loose_json.closed_early(self._cursor)):
                calls = [self._forms.malformed(raw)]
            self._add(calls or self._forms.declared(value, raw))
        elif form in _FINAL_TYPES or form in _RESULT_TYPES or _is_bare_answer(value):
            if not self._draft.calls:
                self._answer(value)
            yield from self._drop_rest()
        elif kind in tuple(self._forms.schemas):  # a tool's name has taken the type's place
            self._add([self._forms.malformed(raw, str(kind))])
        else:
            self._say(raw)

    def _answer(self, value: dict[str, Any]) -> None:
        texts = [value[key] for key in _TEXT_KEYS if value.get(key) is not None]
        if value["type"].lower() in _RESULT_TYPES:
            self.problem = "It holds a tool's result, which only the tool can give."
        elif not texts:
            self.problem = 'The answer has no "text".'
        else:
            self._draft.begin_answer()
            is_text = isinstance(texts[0], str)
            self._draft.verbatim(texts[0] if is_text else dumps(texts[0]))


def _is_bare_answer(value: object) -> bool:
    """`answer` is a type in ordinary JSON too, so it counts only with a text and nothing else."""
    if not isinstance(value, dict) or str(value.get("type")).lower() != "answer":
        return False
    return len(value) == 2 and any(isinstance(value.get(key), str) for key in _TEXT_KEYS)


def _is_envelope(value: object) -> bool:
    return isinstance(value, dict) and value.get("type") == "tool_calls"

"""Reads a reply under `CodeCodec`.

What a reply means is told from the whole of it, by `read`. `Preview` follows it as it arrives, and
shows only what `read` will find too if the reply goes on in the form that it began in.
"""

from __future__ import annotations

import json
import re

from lite_agent.codecs.quoting import as_json
from lite_agent.core import DeltaSink, ReasoningDelta, TextDelta
from lite_agent.strategies.plaintext import loose_json
from lite_agent.strategies.plaintext.cursor import Cursor, Steps
from lite_agent.strategies.plaintext.marks import END_THINK, THINK, Marks

KEYS = ("thinking", "code", "response")

_KEY = re.compile(r"""["']?\b(thinking|code|response)["']?\s*:""")
_ACTION = re.compile(rf"\{{\s*{_KEY.pattern}")
_WORDS = re.compile(r"\w[^{]*\s`?")
_OPENING = re.compile(r"^([ \t]*)(`{3,}|~{3,})[ \t]*([\w+-]*)[^\n`]*\n", re.MULTILINE)
_LANGUAGES = ("python", "python3", "py", "tool_code")
_BROKEN = "It is not one complete and valid JSON object."
_END_OF_THOUGHT = Marks([END_THINK])
_BRACE = re.compile(r"(?:```(?:json|JSON)?[ \t\r]*\n\s*)?\{")
_FIELD = re.compile(r'"(thinking|code|response)"\s*:\s*("|null)')


class Preview:
    """Streams the thinking, and with `may_answer` a response that comes after empty code."""

    def __init__(self, sink: DeltaSink, *, thinking: bool, may_answer: bool) -> None:
        self._sink, self._may_answer = sink, may_answer
        self._cursor = Cursor()
        self._fields: dict[str, list[str]] = {}
        self._reasoning: list[str] = []
        self._text: list[str] = []
        self._gap: list[str] = []  # white space that counts only if more thinking follows
        self._steps = self._read(thinking)

    def feed(self, chunk: str) -> None:
        """Read on."""
        self._cursor.add(chunk)
        next(self._steps, None)

    def so_far(self) -> tuple[str, str, str] | None:
        """The thinking, the code and the response as far as they came, if this is an action."""
        thinking, code, response = ("".join(self._fields.get(key, ())) for key in KEYS)
        return (thinking, code, response) if self._fields else None

    def complete(self, reasoning: str, text: str) -> None:
        """Show what is left of the reply's reasoning and text."""
        for kind, whole, pieces in (
            (ReasoningDelta, reasoning, self._reasoning),
            (TextDelta, text, self._text),
        ):
            shown = "".join(pieces)
            if whole != shown and whole.startswith(shown):
                self._sink(kind(whole[len(shown) :]))

    def _read(self, thinking: bool) -> Steps[None]:
        cursor = self._cursor
        yield from cursor.accept("\ufeff")
        yield from cursor.run()
        if (yield from cursor.accept(THINK)) or thinking:
            yield from cursor.run()
            yield from cursor.until(_END_OF_THOUGHT, self._thought)
            cursor.skip(END_THINK)
            self._gap = ["\n"] if self._reasoning else []
            yield from cursor.run()
        if brace := (yield from cursor.match(_BRACE, 40)):
            cursor.skip(brace[0])
            while (yield from self._field()) and (yield from cursor.accept(",")):
                pass

    def _field(self) -> Steps[bool]:
        cursor = self._cursor
        yield from cursor.run()
        field = yield from cursor.match(_FIELD, 40)
        if not field or field[1] in self._fields:
            return False
        cursor.skip(field[0])
        key, code = field[1], self._fields.get("code")
        is_answer = self._may_answer and code is not None and not "".join(code).strip()
        pieces = self._fields[key] = []

        def take(text: str) -> None:
            pieces.append(text)
            if key == "thinking":
                self._think(text)
            elif key == "response" and is_answer:
                self._text.append(text)
                self._sink(TextDelta(text))

        if field[2] == '"':
            yield from loose_json.stream_string(cursor, take)
        yield from cursor.run()
        return True

    def _thought(self, text: str) -> None:
        if words := text.rstrip():
            self._think(words)
        self._gap.append(text[len(words) :])

    def _think(self, text: str) -> None:
        text, self._gap = "".join([*self._gap, text]), []
        self._reasoning.append(text)
        self._sink(ReasoningDelta(text))


def without_thoughts(text: str, *, opened: bool) -> tuple[str, str]:
    """What is in `<think>`, and the rest."""
    text = text.removeprefix("\ufeff").strip()
    if not opened and not text.startswith(THINK):
        return "", text
    thought, _, rest = text.removeprefix(THINK).partition(END_THINK)
    return thought.strip(), rest.strip()


def read(text: str, *, may_run: bool) -> tuple[str, str, str]:
    """The thinking, the code and the response; or `ValueError`."""
    action, fence = _ACTION.search(text), _OPENING.search(text)
    while action and (end := _end_of_quoting_line(text, action.start())):
        action = _ACTION.search(text, end)
    in_code = action and fence and fence.start() < action.start() and fence[3].lower() in _LANGUAGES
    if action and not in_code:
        return _read_action(text[action.start() :], text)
    if may_run and (block := _first_program(text)):
        return *block, ""
    return "", "", text


def _end_of_quoting_line(text: str, at: int) -> int | None:
    """An object with just one of the keys, in the middle of a sentence, is only being quoted."""
    before, rest = text[text.rfind("\n", 0, at) + 1 : at], text[at:].partition("\n")[0]
    inside, closed, after = rest.rpartition("}")
    is_inside = closed and after.strip() and _WORDS.fullmatch(before.lstrip("-* "))
    return at + len(rest) if is_inside and len(set(_KEY.findall(inside))) == 1 else None


def _read_action(written: str, whole: str) -> tuple[str, str, str]:
    try:
        try:  # what follows the first action is the model's guess at what comes next
            value = json.JSONDecoder(strict=False).raw_decode(written)[0]
        except ValueError:
            value = loose_json.parse(written[: written.rfind("}") + 1])
    except (ValueError, RecursionError):
        raise ValueError(_BROKEN) from None
    thinking, code, response = (value.get(key) for key in KEYS)
    if not isinstance(code, str | None) or not ({"thinking", "response"} & set(value) or code):
        return "", "", whole  # such as {"code": 404}, which is an answer
    if not isinstance(response, str | None):
        response = as_json(response)
    return str(thinking or ""), code if code and code.strip() else "", response or ""


def _first_program(text: str) -> tuple[str, str] | None:
    """The words before the first block of Python, and its code."""
    at = 0
    while opening := _OPENING.search(text, at):
        closing = re.compile(rf"^[ \t]*{opening[2]}+[ \t\r]*$|{opening[2]}\Z", re.MULTILINE)
        end = closing.search(text, opening.end())
        if opening[3].lower() in _LANGUAGES:
            if end is None:
                raise ValueError("Its block of code is not closed.")
            return text[: opening.start()].strip(), text[opening.end() : end.start()].rstrip()
        at = end.end() if end else len(text)
    return None

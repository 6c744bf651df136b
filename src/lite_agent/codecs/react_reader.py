"""Reads a reply under `ReActCodec`. A reply with no label at all is an answer."""

from __future__ import annotations

import re
from contextlib import suppress

from lite_agent.core import AssistantPart, ToolCall
from lite_agent.strategies.plaintext import loose_json
from lite_agent.strategies.plaintext.cursor import Steps
from lite_agent.strategies.plaintext.marks import Marks
from lite_agent.strategies.plaintext.reader import END_THINKS, JSON_START, OPENINGS, TAGS, Reader
from lite_agent.strategies.plaintext.tagged_calls import FENCE

_LABEL = re.compile(
    r"[ \t#>]{0,8}(?:[-*] |\d{1,2}[.)] )?"
    r"(\*\*|__|)(thought|action input|action|observation|final answer)"
    r"(?: ?\d{1,3})?(\*\*|__|) ?:",
    re.IGNORECASE | re.ASCII,
)
_LABEL_REACH = 36
_INPUT = re.compile(
    r"(?:(?:-|\d{1,2}[.)]) )?[*_]{0,2}"
    r"(?:(?:action[ _])?input|arguments)(?: ?\d{1,3})?[*_ ]{0,3}:",
    re.IGNORECASE,
)
_INVENTED = re.compile(r"[ *_]{0,4}(?:tool |action )?(?:result|output|response)[*_]{0,2}:", re.I)
_NO_ACTION = re.compile(r"(?:none|n/a)(?=[^\w-])", re.IGNORECASE)
_FINAL_ACTION = re.compile(r"final answer(?=\W)", re.IGNORECASE)
_NAME = re.compile(r"[\w.-]*")
_AROUND_NAME = re.compile(r"""[\s`"'*\[\]()]*""")
_TICKS = re.compile("`*")
_INLINE = ("Action:", "Final Answer:")
_END_OF_LINE = Marks(["\n", *END_THINKS])
_IN_ANSWER = Marks([FENCE, *END_THINKS])


class ReActReader(Reader):
    """A label counts at the start of a line, in any case, also in bold or with a number."""

    MARKS = Marks([*TAGS, *OPENINGS, "\n", *_INLINE], JSON_START)
    LEAD_IN = 200

    def finish(self, *, cut: bool = False) -> tuple[AssistantPart, ...]:
        """Return the reply's parts. A thought that leads to nothing is a problem."""
        parts = super().finish(cut=cut)
        if self._say == self._draft.thought and not self._draft.calls:
            self.problem = self.problem or "It has neither an Action nor a Final Answer."
        return parts

    def _begin(self) -> Steps[None]:
        """Read the labels at the start of a line."""
        cursor = self._cursor
        while label := (yield from cursor.match(_LABEL, _LABEL_REACH)):
            written = cursor.skip(label[0])
            if label[1] and not label[3] and (yield from cursor.accept(label[1])):
                written += label[1]
            yield from self._labelled(label[2].lower(), written)
        if self._draft.calls and (yield from cursor.match(_INVENTED, _LABEL_REACH)):
            yield from self._drop_rest()

    def _at(self, mark: str) -> Steps[None]:
        if mark == "\n":
            self._say(self._cursor.skip(mark))
            yield from self._begin()
        elif mark in _INLINE and not self._is_in_code():
            yield from self._labelled(mark[:-1].lower(), self._cursor.skip(mark))
            yield from self._begin()
        else:
            yield from super()._at(mark)

    def _json(self) -> Steps[None]:
        if self._say == self._draft.thought:  # a call in a thought is only a sketch
            yield from loose_json.scan(self._cursor, self._say, lines=False)
        else:
            yield from super()._json()

    def _labelled(self, label: str, written: str) -> Steps[None]:
        draft = self._draft
        if label == "action":
            yield from self._action(written)
        elif label == "thought":
            draft.tag()
            self._say = draft.thought
        elif draft.calls and label != "action input":
            self.overran = label == "observation"
            yield from self._drop_rest()
        elif label == "final answer":
            yield from self._answer()
        elif label == "observation" and self._is_in_prose():
            self._say(written)
        else:
            self.problem = f"It has an {label.title()} without an Action."
            yield from self._drop_rest()

    def _restart(self, mark: str) -> Steps[None]:
        self.overran = False
        yield from super()._restart(mark)

    def _is_in_prose(self) -> bool:
        return not self._draft.blank and self._say == self._draft.text

    def _answer(self) -> Steps[None]:
        """All the rest is the answer, so a result that it quotes is no call."""
        cursor, draft = self._cursor, self._draft
        draft.begin_answer()
        self._say = draft.text
        while mark := (yield from cursor.until(_IN_ANSWER, draft.text)):
            if mark == FENCE:  # one around the whole reply ends with it
                (draft.hold if self._fenced else draft.text)(cursor.skip(mark))
            elif self._has_thought:
                draft.text(cursor.skip(mark))
            elif not (yield from self._is_quoted(mark)):
                yield from self._restart(mark)
                return
        draft.tag()

    def _action(self, written: str) -> Steps[None]:
        cursor = self._cursor
        written += yield from cursor.run(_AROUND_NAME)
        if final := (yield from cursor.match(_FINAL_ACTION, _LABEL_REACH)):
            yield from self._answer_as_action(final[0])
            return
        none = yield from cursor.match(_NO_ACTION, 5)
        name = cursor.skip(none[0]) if none else (yield from cursor.run(_NAME))
        gap = yield from cursor.run(_AROUND_NAME)
        written += name + gap
        is_offered = name in self._forms.schemas
        goes_on = "\n" not in gap and (yield from cursor.peek()).isalnum()
        if none and not is_offered and not self._is_in_prose():
            if label := (yield from cursor.match(_INPUT, _LABEL_REACH)):
                cursor.skip(label[0])
                yield from cursor.until(_END_OF_LINE, len)
            return
        if (yield from cursor.peek()) == "{":
            if name and (is_offered or FENCE not in written):
                self._add([(yield from self._tagged.arguments(name))])
            else:
                self._add((yield from self._tagged.listed()))
        elif label := (yield from cursor.match(_INPUT, _LABEL_REACH)):
            cursor.skip(label[0])
            self._add([(yield from self._input(name))])
        elif (goes_on or not is_offered) and self._is_in_prose():
            self._say(written)
        elif goes_on:  # a sentence that begins with a tool's name is no call of it
            self._add([self._forms.malformed(written, name)])
        else:
            self._add([self._without_json(name, "", written)])

    def _answer_as_action(self, name: str) -> Steps[None]:
        """`Action: Final Answer`, with the answer as its input."""
        cursor = self._cursor
        cursor.skip(name)
        yield from cursor.run(_AROUND_NAME)
        if label := (yield from cursor.match(_INPUT, _LABEL_REACH)):
            cursor.skip(label[0])
        elif not (yield from cursor.accept(":")):
            return
        yield from self._labelled("final answer", name)

    def _input(self, name: str) -> Steps[ToolCall]:
        cursor = self._cursor
        if not (yield from cursor.accept("**")):
            yield from cursor.accept("__")
        yield from self._tagged.skip_opening()
        ticks = yield from cursor.run(_TICKS)
        if (yield from cursor.peek()) == "{":
            return (yield from self._tagged.arguments(name))
        pieces = [ticks]
        while not (yield from cursor.match(_LABEL, _LABEL_REACH)):
            if (yield from cursor.until(_END_OF_LINE, pieces.append)) != "\n":
                break
            pieces.append(cursor.skip("\n"))
        text = "".join(pieces).strip().strip("`").strip()
        return self._without_json(name, text, text)

    def _without_json(self, name: str, text: str, raw: str) -> ToolCall:
        """No input serves a tool without parameters, and a bare value one with a single one."""
        forms = self._forms
        keys = list(forms.schemas.get(name, {}).get("properties") or ())
        if name not in forms.schemas or self._cursor.cut:
            return forms.malformed(raw, name)
        if len(keys) == 1:  # `query="Paris"`
            text = re.sub(rf"""\A{re.escape(keys[0])} ?= ?(?=["'])""", "", text)
        if text.count("[") > text.count("]") and text.startswith("["):
            return forms.malformed(raw, name)
        value: object = text
        if is_quoted := text.startswith(('"', "'")):
            value = None
            with suppress(ValueError):
                value = loose_json.parse(text)
            if not isinstance(value, str):
                return forms.malformed(raw, name)
            if value.lstrip().startswith("{"):
                return forms.of(name, value) or forms.malformed(raw, name)
        if not keys:
            return ToolCall("", name)
        if text and len(keys) == 1 and "\n" not in text:
            return forms.typed(name, {keys[0]: value}, quoted=is_quoted)
        return forms.malformed(raw, name)

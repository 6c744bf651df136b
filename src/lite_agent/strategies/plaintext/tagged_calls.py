"""The calls that follow each dialect's tag. Each step starts behind the tag."""

from __future__ import annotations

import re

from lite_agent.core import ToolCall
from lite_agent.strategies.plaintext import loose_json, python_calls
from lite_agent.strategies.plaintext.call_forms import CallForms
from lite_agent.strategies.plaintext.cursor import Cursor, Steps
from lite_agent.strategies.plaintext.marks import CALL, END_CALL, END_THINK, Marks

FUNCTION, END_FUNCTION = "<function=", "</function>"
PARAMETER, END_PARAMETER = "<parameter=", "</parameter>"
XML_FUNCTION, XML_PARAMETER = "<function name=", "<parameter name="
MISTRAL, LLAMA, NEMOTRON = "[TOOL_CALLS]", "<|python_tag|>", "<TOOLCALL>"
FENCE = "```"

WORD = re.compile(r"[\w.-]*")
_TAG_NAME = re.compile(r"[^<>\n]*")
_QUOTED = re.compile(r"""\s*+(["'])(.*?)\1""")
_BETWEEN = re.compile(r"[\s,;]*")
_END_OF_CALL = Marks([CALL, END_CALL, END_FUNCTION, END_THINK, MISTRAL])
_END_OF_VALUE = Marks([PARAMETER, XML_PARAMETER, END_PARAMETER])


class TaggedCalls:
    """Reads calls at a cursor. What is not whole is returned as a malformed call."""

    def __init__(self, cursor: Cursor, forms: CallForms) -> None:
        self._cursor = cursor
        self._forms = forms

    def after(self, tag: str) -> Steps[list[ToolCall]]:
        """The calls that `tag` opens."""
        cursor = self._cursor
        if tag in (FUNCTION, XML_FUNCTION):
            return [(yield from self._function())]
        yield from self.skip_opening()
        while (yield from cursor.accept(tag)):  # small models stammer
            yield from self.skip_opening()
        if (yield from cursor.accept(FUNCTION)) or (yield from cursor.accept(XML_FUNCTION)):
            return [(yield from self._function())]
        if (yield from cursor.opens_with(python_calls.openings(self._forms))):
            raw, found = yield from self.pythonic()
            return found or [self._forms.malformed(raw)]
        if (yield from cursor.peek()) not in ("{", "["):
            return [(yield from self._named())]
        calls: list[ToolCall] = []
        while not calls or (yield from cursor.peek()) == "{":
            calls += yield from self.listed()
            yield from cursor.run(_BETWEEN)
        is_closed = tag != CALL or (yield from cursor.accept(END_CALL))
        # A bracket too early would have left out the arguments behind it.
        if not is_closed and ((yield from cursor.peek()) in ('"', "}", "]") or cursor.cut):
            calls[-1] = yield from self._broken(calls[-1].name, calls[-1].malformed or "")
        return calls

    def skip_opening(self) -> Steps[None]:
        """Go past white space, and the opening of a fence."""
        yield from self._cursor.run()
        if (yield from self._cursor.accept(FENCE)):
            yield from self._cursor.run(WORD)
            yield from self._cursor.run()

    def listed(self) -> Steps[list[ToolCall]]:
        """The calls in the JSON value that begins here."""
        raw = yield from loose_json.written(self._cursor)
        if (yield from loose_json.closed_early(self._cursor)):
            return [self._forms.malformed(raw)]
        try:
            return self._forms.declared(loose_json.parse(raw), raw)
        except ValueError:
            return [self._forms.malformed(raw)]

    def pythonic(self) -> Steps[tuple[str, list[ToolCall]]]:
        """The Python list that begins here, and its calls."""
        raw = yield from loose_json.written(self._cursor)
        return raw, python_calls.calls_in(raw, self._forms)

    def arguments(self, name: str) -> Steps[ToolCall]:
        """A call of `name` with the JSON object that begins here."""
        raw = yield from loose_json.written(self._cursor)
        if (yield from loose_json.closed_early(self._cursor)):
            return self._forms.malformed(raw, name)
        return self._forms.of(name, raw) or self._forms.malformed(raw, name)

    def _named(self) -> Steps[ToolCall]:
        """Mistral's newer form: `add[ARGS]{"a": 1}`."""
        cursor = self._cursor
        name = yield from cursor.run(WORD)
        if (yield from cursor.accept("[CALL_ID]")):
            yield from cursor.run(WORD)
        yield from cursor.accept("[ARGS]")
        yield from cursor.run()
        if (yield from cursor.peek()) == "{":
            return (yield from self.arguments(name))
        return (yield from self._broken(name, name))

    def _function(self) -> Steps[ToolCall]:
        """Qwen's `<function=add><parameter=a>1</parameter></function>`; Llama puts JSON in it."""
        cursor, values = self._cursor, dict[str, str]()
        name = yield from self._tag_name()
        yield from cursor.run()
        if (yield from cursor.peek()) == "{":
            return (yield from self.arguments(name))
        while (yield from cursor.accept(PARAMETER)) or (yield from cursor.accept(XML_PARAMETER)):
            key, pieces = (yield from self._tag_name()), list[str]()
            mark = yield from cursor.until(_END_OF_VALUE, pieces.append)
            if mark != END_PARAMETER:
                return (yield from self._broken(name, "".join(pieces)))
            cursor.skip(mark)
            values[key] = _inside_lines("".join(pieces))
            yield from cursor.run()
        is_closed = (yield from cursor.accept(END_FUNCTION)) or (yield from cursor.accept(END_CALL))
        if not name or not is_closed:
            return (yield from self._broken(name, f"{FUNCTION}{name}>"))
        return self._forms.typed(name, values, quoted=False)

    def _tag_name(self) -> Steps[str]:
        name = yield from self._cursor.run(_TAG_NAME)
        yield from self._cursor.accept(">")
        quoted = _QUOTED.match(name)  # other attributes may follow
        return quoted[2].strip() if quoted else name.strip(" \"'")

    def _broken(self, name: str, raw: str) -> Steps[ToolCall]:
        pieces = [raw]
        yield from self._cursor.until(_END_OF_CALL, pieces.append)
        return self._forms.malformed("".join(pieces), name[:64])


def _inside_lines(value: str) -> str:
    """A value without the line breaks that set it off from its tags."""
    end = "\r\n" if value.startswith("\r\n") else "\n"
    return value.removeprefix(end).removesuffix(end)

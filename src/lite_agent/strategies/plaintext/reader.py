"""Reads a reply into text, reasoning and calls, in the dialects of Hermes, Qwen, Mistral and Llama.

Invariants:
- The parts, and the deltas once joined, are the same wherever the chunks split.
- No tag, and nothing inside a call, reaches a `TextDelta`.
- A call is well formed only if the model wrote all of it. Any other is `malformed`.
- Words after a call are dropped, and so are calls after a result that the model invented.
- The work is linear in the text.

A protocol of its own is a subclass: it adds `MARKS` and reads them in `_at`, or reads whole JSON
values in `_json`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import ClassVar

from lite_agent.core import AssistantPart, DeltaSink, Tool, ToolCall
from lite_agent.strategies.plaintext import loose_json, python_calls
from lite_agent.strategies.plaintext.call_forms import (
    ARGUMENT_KEYS,
    IDLE_KEYS,
    LIST_KEYS,
    NAME_KEYS,
    CallForms,
)
from lite_agent.strategies.plaintext.cursor import Cursor, Steps, Take
from lite_agent.strategies.plaintext.draft import Draft
from lite_agent.strategies.plaintext.marks import CALL, END_CALL, END_THINK, THINK, Form, Marks
from lite_agent.strategies.plaintext.tagged_calls import (
    END_FUNCTION,
    FENCE,
    FUNCTION,
    LLAMA,
    MISTRAL,
    NEMOTRON,
    WORD,
    XML_FUNCTION,
    TaggedCalls,
)

THINKS = (THINK, "<thinking>", "[THINK]")
END_THINKS = (END_THINK, "</thinking>", "[/THINK]")
CALLS = (CALL, FUNCTION, XML_FUNCTION, MISTRAL, LLAMA, NEMOTRON, "<|python_start|>")
RESULTS = ("<tool_response>", "<tool_result>", "[TOOL_RESULTS]")
TAGS = (*THINKS, *END_THINKS, *CALLS, *RESULTS, END_CALL, END_FUNCTION, "<|eom_id|>", "<|eot_id|>")
OPENINGS = (FENCE, "<tool_calls>", "<function_call>", "<|tool_call|>", "<tools>")
"""What is dropped before a call, and is text before anything else."""

JSON_START = Form(
    r"""\{(?=\s{0,40}["'])|\[(?=\s{0,40}\{\s{0,40}["'])""",
    r"(?:\[\s{0,40})?\{\s{0,40}|\[\s{0,40}",
    82,
)
END_OF_THINKING = Marks(END_THINKS)

_THINKING = Marks([*THINKS, *END_THINKS])
_END_OF_CODE = Marks(["`", "\n"])
_NOUN = re.compile(r" (?:tag|token|block|element|marker)s?\W")
_FIRST_KEY = re.compile(r"""[\[{\s]+["'](\w*)\W""")
_CALL_KEYS = frozenset([*NAME_KEYS, *ARGUMENT_KEYS, *LIST_KEYS, *IDLE_KEYS, "role", "content"])
_XML_NAME = re.compile(rf"""{XML_FUNCTION}["']?([\w.-]++)["'>]""")
_PHI = "functools"


class Reader:
    """Reads one reply: `feed` it the chunks, then `finish`.

    `tools` give values their types, and tell a call without tags from other JSON. Without `calls`,
    only reasoning is read out. Pass `thinking` if the prompt ends in `<think>`.
    """

    MARKS: ClassVar[Marks] = Marks([*TAGS, *OPENINGS, "Observation:"], JSON_START)
    LEAD_IN: ClassVar[int] = 0

    def __init__(
        self,
        sink: DeltaSink,
        tools: Iterable[Tool] = (),
        *,
        calls: bool = True,
        thinking: bool = False,
    ) -> None:
        self.thinking = thinking
        """Whether the reader is inside `<think>`."""
        self.problem = ""
        """What is wrong with the reply, apart from malformed calls."""
        self.overran = False
        """Whether the model ended its calls, and then went on to invent their result."""
        self._cursor = Cursor()
        self._draft = Draft(sink, self.LEAD_IN)
        self._forms = CallForms(tools)
        self._tagged = TaggedCalls(self._cursor, self._forms)
        self._marks = self.MARKS if calls else _THINKING
        self._reads_calls = calls
        self._say: Take = self._draft.text
        self._has_thought = self._fenced = False
        self._elements = 0  # open `<function>` elements that are no calls
        self._steps = self._read()

    def feed(self, chunk: str, /) -> None:
        """Read on, and send the sink whatever is now certain."""
        self._cursor.add(chunk)
        next(self._steps, None)

    def finish(self, *, cut: bool = False) -> tuple[AssistantPart, ...]:
        """Return the reply's parts. If it was `cut` short, a call left open is malformed."""
        self._cursor.ended, self._cursor.cut = True, cut
        next(self._steps, None)
        return self._draft.finish()

    def _read(self) -> Steps[None]:
        if self.thinking:
            yield from self._think()
        yield from self._start()
        while mark := (yield from self._cursor.until(self._marks, self._say)):
            yield from self._at(mark)

    def _start(self) -> Steps[None]:
        """Phi's and Llama's lists look like code, so they are calls only as the first words."""
        cursor = self._cursor
        if self._reads_calls and self._draft.blank:
            if (yield from cursor.opens_with([f"{_PHI}[{it}" for it in "{ \r\n"])):
                yield from cursor.run()
                self._add((yield from self._tagged.after(cursor.skip(_PHI))))
            elif (yield from cursor.opens_with(python_calls.openings(self._forms))):
                self._say((yield from cursor.run()))
                raw, calls = yield from self._tagged.pythonic()
                self._add(calls)
                self._say(raw)  # which is dropped if it was a call
        yield from self._begin()

    def _begin(self) -> Steps[None]:
        """Read what only the start of a reply, or of what follows its thinking, can hold."""
        yield from ()

    def _at(self, mark: str) -> Steps[None]:
        """Read the mark that comes next, and what belongs to it."""
        cursor, draft = self._cursor, self._draft
        if self._is_in_code():
            self._say(cursor.skip(mark))
            yield from cursor.until(_END_OF_CODE, self._say)
        elif mark in "{[":
            yield from self._json()
        elif mark == FENCE:
            opening = cursor.skip(mark) + (yield from cursor.run(WORD))
            self._fenced = not self._fenced
            (draft.hold if self._fenced else self._say)(opening)
        elif mark in OPENINGS:
            draft.hold(cursor.skip(mark))
        elif mark == XML_FUNCTION and not (yield from self._names_a_tool()):
            self._elements += 1
            self._say(cursor.skip(mark))
        elif mark == END_FUNCTION and self._elements:
            self._elements -= 1
            self._say(cursor.skip(mark))
        elif mark not in TAGS:
            self._say(cursor.skip(mark))
            if draft.calls:
                yield from self._drop_rest()
        elif not (yield from self._is_quoted(mark)):
            yield from self._tag(mark)

    def _is_in_code(self) -> bool:
        """Whether a sentence has just opened inline code, where a form is only shown."""
        return self._cursor.previous == " `" and not self._draft.blank and not self._draft.calls

    def _names_a_tool(self) -> Steps[bool]:
        """Whether the `<function name=` that comes next is a call, and not a document's XML."""
        found = yield from self._cursor.match(_XML_NAME, 150)
        return found is not None and found[1] in self._forms.schemas

    def _is_quoted(self, tag: str) -> Steps[bool]:
        """Go past a tag. It is only mentioned between backticks, or as in "the <think> tag"."""
        cursor, before = self._cursor, self._cursor.previous[-1:]
        cursor.skip(tag)
        is_quoted = False
        if before == "`" and (yield from cursor.peek()) == "`":
            is_quoted = (yield from cursor.peek(3)) != FENCE
        if before == " " and not self._draft.calls and (yield from cursor.peek()) == " ":
            is_quoted = bool((yield from cursor.match(_NOUN, 10)))
        if is_quoted:
            (self._draft.thought if self.thinking else self._say)(tag)
        return is_quoted

    def _tag(self, tag: str) -> Steps[None]:
        if tag in CALLS:
            self._add((yield from self._tagged.after(tag)))
        elif tag in RESULTS:
            if not self._draft.calls:
                self.problem = "It holds a tool's result, which only the tool can give."
            yield from self._drop_rest()
        elif tag in THINKS:
            yield from self._think()
            yield from self._start()
        elif tag in END_THINKS and not self._has_thought:
            yield from self._restart(tag)
        else:
            self._draft.tag()

    def _think(self) -> Steps[None]:
        self.thinking = self._has_thought = True
        self._draft.tag()
        while self.thinking and (
            mark := (yield from self._cursor.until(_THINKING, self._draft.thought))
        ):
            if not (yield from self._is_quoted(mark)):
                self.thinking = mark in THINKS
                self._draft.tag()

    def _restart(self, tag: str) -> Steps[None]:
        """The model was thinking from its first word, so all so far was only a sketch."""
        self._draft.restart(self._cursor.so_far().removesuffix(tag).strip())
        self._has_thought, self._fenced, self.problem = True, False, ""
        self._say = self._draft.text
        yield from self._start()

    def _drop_rest(self) -> Steps[None]:
        """Read to the end, unless a lone closing tag shows that this was still thinking."""
        while mark := (yield from self._cursor.until(END_OF_THINKING, len)):
            self._cursor.skip(mark)
            if not self._has_thought:
                yield from self._restart(mark)
                return

    def _json(self) -> Steps[None]:
        """Read the value that begins here. It is held back only if it begins as a call may."""
        first = yield from self._cursor.match(_FIRST_KEY, 100)
        if not (first and first[1] in _CALL_KEYS and self._forms.schemas):
            yield from loose_json.scan(self._cursor, self._say, lines=False)
            return
        raw = yield from loose_json.written(self._cursor)
        try:
            calls = self._forms.recognised(loose_json.parse(raw))
        except ValueError:
            calls = [self._forms.malformed(raw)] if self._forms.names_a_tool(raw) else []
        if calls and (yield from loose_json.closed_early(self._cursor)):
            calls = [self._forms.malformed(raw)]
        self._add(calls)
        self._say(raw)  # which is dropped if it was a call

    def _add(self, calls: Iterable[ToolCall]) -> None:
        for call in calls:
            self._draft.call(call)

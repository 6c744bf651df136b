import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.codecs.awkward import AWKWARD
from lite_agent import Reasoning, Text
from lite_agent.codecs import JSONCodec, ReActCodec
from lite_agent.strategies.plaintext.marks import Marks
from lite_agent.strategies.plaintext.reader import OPENINGS, TAGS
from lite_agent.testing import call
from tests.codecs.scripts import decode, each_codec, each_reader, written

ADD = '{"name": "add", "arguments": {"a": 1, "b": 2}}'
PIECES = [
    *TAGS,
    *OPENINGS,
    *[" `", " tag ", ', "key": ', "\n- ", "\nResult:", "None", "Final Answer"],
    *"{}[]\"'\\<`,: \n",
    *["\r\n", "```", "```json\n", "word", "é😀", "\\ud83d", "\\ude00", "\\n", "null", "5", "**"],
    *["<parameter=text>", "</parameter>", "echo>", "add", "[ARGS]", "<tool", " " * 45, "x" * 190],
    *["functools[", "[add(", "[now()]", "a=1", ")]", '"echo">', '<parameter name="text">'],
    *["Thought:", "\nAction: ", "\nAction Input: ", "\nObservation:", "Final Answer: "],
    *[ADD, '{"name": ', '{"type": "final", "text": "', '"}', '{"type": "tool_calls", "calls": ['],
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=10).map("".join) | st.text(max_size=10)
PROSE = st.text("ab é😀.\n\"'{}[]<\\", min_size=1, max_size=20).map(lambda it: f"So {it}".strip())
WORDS = st.text("ab é.\n", max_size=20).map(lambda it: f"So {it}".strip())
CALLS = st.lists(
    st.builds(call, st.just("now"))
    | st.builds(call, st.just("add"), a=st.integers(), b=st.integers())
    | st.builds(call, st.just("echo"), text=TEXTS)
    | st.builds(
        call, st.just("store"), key=TEXTS, items=st.lists(st.integers()), flag=st.booleans()
    ),
    min_size=1,
    max_size=3,
)
quick = settings(max_examples=40)


def said(message):
    return message.text, [(it.name, it.arguments, it.malformed) for it in message.calls]


@each_codec
@quick
@given(st.just("") | WORDS, CALLS)
def test_calls_come_back_as_they_were_written(codec, text, calls):
    message, streamed, _ = decode(codec, [written(codec, Text(text), *calls)])
    assert said(message) == (text, [(it.name, it.arguments, None) for it in calls])
    assert streamed == text


@each_codec
@quick
@given(st.data())
def test_an_answer_comes_back_as_it_was_written(codec, data):
    anything = {JSONCodec: TEXTS, ReActCodec: TEXTS.map(str.strip)}
    text = data.draw(anything.get(type(codec), PROSE).filter(bool))
    message, streamed, _ = decode(codec, list(written(codec, Text(text))))
    assert (message.parts, streamed) == ((Text(text),), text)


def test_a_thought_comes_back_under_react():
    parts = (Reasoning("First this,\nthen that."), Text("Done."))
    assert decode(ReActCodec(), [written(ReActCodec(), *parts)])[0].parts == parts


@each_reader
@settings(max_examples=120)
@given(TEXTS, TEXTS, st.integers(2, 9), st.sampled_from(["stop", "max_tokens"]))
def test_any_chunking_gives_the_same(codec, head, tail, size, finish):
    reply = head + tail
    whole = message, streamed, _ = decode(codec, [reply], finish)
    assert whole == decode(codec, list(reply), finish)
    assert whole == decode(
        codec, [reply[at : at + size] for at in range(0, len(reply), size)], finish
    )
    if not isinstance(message, str) and "think" not in reply.lower():
        assert message.text == streamed


@each_codec
@pytest.mark.parametrize("finish", ["stop", "max_tokens"])
def test_a_call_cut_anywhere_is_never_completed(codec, finish):
    whole = call("store", key='a"}', items=[1, 23], flag=True)
    reply = written(codec, whole)
    for length in range(len(reply)):
        message, _, _ = decode(codec, [reply[:length]], finish)
        calls = [] if isinstance(message, str) else message.calls
        assert all(it.malformed or it.arguments == whole.arguments for it in calls), reply[:length]


@each_reader
def test_the_work_is_linear_in_the_text(codec, monkeypatch):
    """Counted are the calls of functions, and the characters that searches pass over."""
    find, work = Marks.find, [0]

    def counting(self, text, start=0, **options):
        place, mark = find(self, text, start, **options)
        work[0] += (place if mark else len(text)) - start
        return place, mark

    def count(*_):
        work[0] += 1

    def cost(reply):
        work[0] = 0
        sys.setprofile(count)
        try:
            decode(codec, [reply[at : at + 16] for at in range(0, len(reply), 16)])
        finally:
            sys.setprofile(None)
        return work[0]

    monkeypatch.setattr(Marks, "find", counting)
    for name, (head, unit) in AWKWARD.items():
        small, large = (cost(head + unit * (size // len(unit))) for size in (400, 1600))
        assert large < 5 * small, name

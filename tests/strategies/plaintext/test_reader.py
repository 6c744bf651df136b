import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lite_agent.core import AssistantMessage, Reasoning, Text, ToolCall
from lite_agent.strategies.plaintext.reader import Reader

ADD = '<tool_call>\n{"name": "add", "arguments": {"a": 1, "b": 2}}\n</tool_call>'
ADDED = ToolCall("call_0", "add", {"a": 1, "b": 2})


def read(chunks, cut=False, **options):
    """The parts, and the text and the reasoning as they streamed. A string goes by characters."""
    deltas = []
    reader = Reader(deltas.append, **options)
    for chunk in chunks:
        reader.feed(chunk)
    parts = list(reader.finish(cut=cut))
    text = "".join(delta.text for delta in deltas if delta.type == "text_delta")
    thought = "".join(delta.text for delta in deltas if delta.type == "reasoning_delta")
    return parts, text, thought


@pytest.mark.parametrize(
    "answer", ['{"name": "Ada"}', "    indented", "a < b, <b>bold</b> and <tool", "a\n\nb <"]
)
def test_an_answer_stays_as_it_is(answer):
    assert read(answer) == ([Text(answer)], answer, "")


def test_text_streams_before_the_reply_ends():
    deltas = []
    Reader(deltas.append).feed("Let me see. <tool_")
    assert [delta.text for delta in deltas] == ["Let me see."]


def test_calls_are_read_out_of_the_prose_around_them():
    parts, text, _ = read(f"First:\n{ADD}\n{ADD}\nThen this.\n")
    second = ToolCall("call_1", "add", ADDED.arguments)
    assert parts == [Text("First:"), ADDED, second]
    assert text == "First:"


def test_each_call_is_announced():
    deltas = []
    Reader(deltas.append).feed(ADD * 2)
    assert [(d.index, d.name, json.loads(d.arguments)) for d in deltas] == [
        (0, "add", {"a": 1, "b": 2}),
        (1, "add", {"a": 1, "b": 2}),
    ]


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ('{"name": "f"}', {}),
        ('{"name": "f", "arguments": null}', {}),
        ('{"name": "f", "arguments": ""}', {}),
        ('{"arguments": {"name": "g"}, "name": "f"}', {"name": "g"}),
        ('{"name": "f", "parameters": {"a": 1}}', {"a": 1}),
        ('{"name": "f", "arguments": "{\\"a\\": 1}"}', {"a": 1}),
        ('{"name": "f", "arguments": {"a": "\\"</tool_call>\\\\"}}', {"a": '"</tool_call>\\'}),
    ],
)
def test_ways_of_writing_a_call(body, arguments):
    assert read(f"<tool_call>{body}</tool_call>")[:2] == ([ToolCall("call_0", "f", arguments)], "")


@pytest.mark.parametrize(
    "body",
    [
        "",
        "add(1, 2)",
        "[1]",
        '{"name": 7}',
        '{"name": "f", "arguments": {"a": 1}',
        '{"name": "f", "arguments": {"a": "hel',
        '{"name": "f", "arguments": [1]}',
        '{"name": "f", "arguments": {"a": NaN}}',
        '{"name": "f", "with": {"path": "a"}}',
        '{"name": "f", "arguments": {}, "path": "a"}',
        pytest.param('{"name": "f", "arguments": {"a": ' + "[" * 100_000, id="deep"),
    ],
)
def test_a_broken_call_is_malformed_and_not_text(body):
    [call], text, _ = read([f"<tool_call>{body}</tool_call>"])
    assert call.malformed
    assert (call.arguments, text) == ({}, "")


def test_a_call_cut_anywhere_is_never_completed():
    for length in range(len(ADD)):
        parts, text, _ = read(ADD[:length], cut=True)
        assert text == ""
        assert [bool(call.malformed) for call in parts] == [True] * (length >= len("<tool_call>"))


def test_whole_json_needs_no_closing_tag_if_the_model_itself_went_on_or_stopped():
    parts, _, _ = read(ADD.removesuffix("</tool_call>") * 2)
    assert [call.arguments for call in parts] == [ADDED.arguments] * 2


def test_a_call_sketched_while_thinking_is_reasoning():
    thought = f"Maybe {ADD}"
    expected = ([Reasoning(thought), Text("No.")], "No.", thought)
    assert read(f"\n<think>\n{thought}\n</think>\n\nNo.") == expected
    assert read(f"\n{thought}</think>No.", thinking=True) == expected


def test_what_comes_before_a_lone_closing_think_tag_is_reasoning():
    parts, _, _ = read(f"Maybe {ADD}\n</think>\nNo.")
    assert parts == [Reasoning(f"Maybe {ADD}"), Text("No.")]


def test_with_no_tools_on_offer_a_call_is_text():
    assert read(f"<think>Hm.</think>{ADD}", calls=False)[0] == [Reasoning("Hm."), Text(ADD)]


PIECES = ["<tool_call>", "</tool_call>", "<think>", "</think>", "<", "<tool", '"', "\\", " ", "\n"]
REPLIES = st.lists(st.sampled_from([*PIECES, ADD, '{"name": "f"}', "word"]), max_size=12)


@given(REPLIES.map("".join), st.sets(st.integers(0, 120)), st.booleans(), st.booleans())
def test_any_chunking_reads_the_same_and_leaks_no_tag(reply, places, cut, thinking):
    edges = [0, *sorted(places), None]
    chunks = [reply[edges[index] : edges[index + 1]] for index in range(len(edges) - 1)]
    parts, text, thought = read(chunks, cut, thinking=thinking)
    assert (parts, text, thought) == read([reply], cut, thinking=thinking)
    assert (parts, text, thought) == read(reply, cut, thinking=thinking)
    assert not any(tag in text for tag in PIECES[:4])
    if "</think>" not in reply:
        assert AssistantMessage(tuple(parts)).text == text

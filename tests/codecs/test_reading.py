"""What models really write, through an agent."""

import pytest

from lite_agent import AssistantMessage, CodecError, ModelResponse, Reasoning, Text, ToolCall
from lite_agent.codecs import JSONCodec, NativeCodec, ReActCodec, TaggedCodec
from lite_agent.codecs.prompted import EXAMPLE
from lite_agent.core import TextDelta
from lite_agent.testing import call
from tests.codecs.scripts import each_codec, each_reader, joined, play, start, written

ADD = '{"name": "add", "arguments": {"a": 1, "b": 2}}'
ADDED = ("add", {"a": 1, "b": 2})
HERMES = f"<tool_call>{ADD}</tool_call>"
ENVELOPE = f'{{"type": "tool_calls", "calls": [{ADD}]}}'
ACTION = 'Action: add\nAction Input: {"a": 1, "b": 2}'


@each_reader
@pytest.mark.parametrize(
    "reply",
    [
        HERMES,
        "<function=add><parameter=a>1</parameter><parameter=b>2</parameter></function>",
        "<tool_call>\r\n<function=add>\r\n<parameter=a>\r\n1\r\n</parameter>\r\n"
        "<parameter=b>\r\n2\r\n</parameter>\r\n</function>\r\n</tool_call>",
        f"[TOOL_CALLS][{ADD}]",
        '[TOOL_CALLS]add[ARGS]{"a": 1, "b": 2}',
        '{"name": "add", "parameters": {"a": "1", "b": "2"}}',
        f"<|python_tag|>{ADD}<|eom_id|>",
        '<function=add>{"a": 1, "b": 2}</function>',
        f"```json\n[{ADD}]\n```",
        f"```xml\n{HERMES}\n```",
        f"<tool_call>\n```json\n{ADD}\n```\n</tool_call>",
        f"<tool_call><tool_call>{ADD}",
        f"```\n{ENVELOPE}\n```",
        '{"tool": "add", "args": "{\\"a\\": 1, \\"b\\": 2}"}',
        f'{{"id": "1", "type": "function", "function": {ADD}}}',
        "<tool_call>{name: 'add', 'input': {'a': 1, b: 2,},}</tool_call>",
        f"<think>Maybe {HERMES}</think>\n{HERMES}",
        f"{HERMES}\n<tool_response>4</tool_response>\nIt is 4.\n{HERMES}",
        f"{HERMES}\nObservation: 4\n{HERMES}",
        f"{HERMES} The sum is 4.",
        f"<tool_calls>[{ADD}]</tool_calls>",
        f"<tool_calls>\n{HERMES}\n</tool_calls>",
        f"<function_call>{ADD}</function_call>",
        f"<|tool_call|>[{ADD}]",
        f"<TOOLCALL>[{ADD}]</TOOLCALL>",
        f" functools[{ADD}]",
        '<function name="add"><parameter name="a">1</parameter>\n'
        "<parameter name='b' type='int'>2</parameter></function>",
        '<tool_call>\n<function name="add">{"a": 1, "b": 2}</function></tool_call>',
        f'{{"role": "assistant", "content": null, "tool_calls": [{{"function": {ADD}}}]}}',
        "[add(a=1, b=2)]",
        "<think>So.</think>\n[add(a = '1',\n b=2,)]<|eot_id|>",
        "<|python_start|>[add(a=1, b=2)]<|python_end|>",
        "<TOOLCALL>[add(a=1, b=2)]</TOOLCALL>",
        f"<tools>\n{ADD}\n</tools>",
        f'{{"tool_call": {ADD}}}',
        f'{{"function_call": {ADD}}}',
        f"<think>With `add`</think>```json\n{ADD}\n```",
        f"<think>I end in `</think>`, after {HERMES}</think>{HERMES}",
    ],
)
async def test_one_call_in_any_dialect_runs_and_leaks_nothing(codec, reply):
    played = await play(codec, reply, "Done.")
    assert (played.calls, played.streamed) == ([ADDED], "Done.")
    assert [message.text for message in played.result.messages] == ["Go", "", "3", "Done."]


@pytest.mark.parametrize(
    ("codec", "reply"),
    [
        (JSONCodec(), f'{ENVELOPE}\n{{"type": "final", "text": "It is 4."}}'),
        (JSONCodec(), f'{ENVELOPE}{{"type": "tool_result", "result": "4"}}{ENVELOPE}'),
        (JSONCodec(), f'{{"plan": "add {{them", "calls": [{ADD},], "type": "tool_calls"}}'),
        (JSONCodec(), '{type: "tool_call", name: "add", arguments: {a: 1, b: 2}}'),
        (ReActCodec(), f"Thought: Add.\n{ACTION}\nObservation: 4\n{ACTION}\nFinal Answer: 4"),
        (ReActCodec(), f"{ACTION}\nThought: It is 4.\nFinal Answer: 4"),
        (ReActCodec(), '**Action:** `add`\r\n**Action Input:**\r\n```json\r\n{"a":1,"b":2}\r\n```'),
        (ReActCodec(), 'thought 1: so\naction 1: add\naction input 1: {"a": 1, "b": 2,}'),
        (ReActCodec(), 'Thought: So. Action: add Action Input: {"a": 1, "b": 2}'),
        (ReActCodec(), 'Action: add({"a": 1, "b": 2})'),
        (ReActCodec(), 'Action:\n```json\n{"action": "add", "action_input": {"a":1,"b":2}}\n```'),
        (ReActCodec(), 'Action: add\nAction Input: "{\\"a\\": 1, \\"b\\": 2}"'),
        (ReActCodec(), f"```\n{ACTION}\n```"),
        (ReActCodec(), f"Thought: I will send {ADD}.\n{ACTION}"),
        (ReActCodec(), f'Thought: I begin with {{"a": 1\n{ACTION}'),
        (JSONCodec(), f'{ENVELOPE} and then {{"a": '),
        (JSONCodec(), f"[{ENVELOPE}]"),
        (JSONCodec(), f"{ENVELOPE}}}"),
        (JSONCodec(), f'{{"type": "tool_use", "why": "to add", {ADD[1:]}'),
        (ReActCodec(), '- Thought: So.\n- Action: add\n- Action Input: {"a": 1, "b": 2}'),
        (ReActCodec(), '1. Thought: So.\n2. Action: add\n3. Action Input: {"a": 1, "b": 2}'),
        (ReActCodec(), f"        Thought: So.\n        {ACTION}"),
        (ReActCodec(), 'Action: add\nArguments: {"a": 1, "b": 2}'),
        (ReActCodec(), f"{ACTION}\nResult: 4\n{ACTION}"),
        (ReActCodec(), f"{ACTION}}}\nObservation: 4\n{ACTION}"),
    ],
)
async def test_one_call_in_a_codecs_own_form(codec, reply):
    played = await play(codec, reply, "Done.")
    assert (played.calls, played.streamed) == ([ADDED], "Done.")


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Action: echo\nAction Input: New York\nObservation: x", ("echo", {"text": "New York"})),
        ('Action: echo\nAction Input: "007"', ("echo", {"text": "007"})),
        ("Action: now\nAction Input: None", ("now", {})),
        ("Action: now", ("now", {})),
        ('Action: echo\nAction Input: text="Paris"', ("echo", {"text": "Paris"})),
    ],
)
async def test_an_action_with_one_parameter_or_none_needs_no_json(reply, expected):
    assert (await play(ReActCodec(), reply, "Done.")).calls == [expected]


async def test_calls_in_the_style_of_python_take_literals():
    reply = """[now(), echo(text='f(x=1)] "'), store(key="k", items=[1, -2], flag=True)]"""
    assert (await play(TaggedCodec(), reply, "Done.")).calls == [
        ("now", {}),
        ("echo", {"text": 'f(x=1)] "'}),
        ("store", {"key": "k", "items": [1, -2], "flag": True}),
    ]


@pytest.mark.parametrize(
    "reply", ["[add(1, 2)]", "[add(a=x, b=2)]", "[add(a=now(), b=2)]", "[add(a=1]", "[add(a=1, b=2"]
)
async def test_any_other_call_in_the_style_of_python_is_repaired(reply):
    played = await play(TaggedCodec(), reply, "Done.")
    assert (played.calls, played.streamed, len(played.requests)) == ([], "Done.", 2)


@pytest.mark.parametrize("text", ["[add(a=1, b=2)]", "<TOOLCALL>[add(a=1, b=2)]</TOOLCALL>"])
async def test_a_result_in_the_style_of_python_is_no_call_when_repeated(text):
    def repeat(request):
        return request.messages[-1].text.splitlines()[1]

    played = await play(TaggedCodec(), written(TaggedCodec(), call("echo", text=text)), repeat)
    assert played.calls == [("echo", {"text": text})]
    assert "add(a=1" in played.result.text


async def test_values_in_xml_are_typed_by_the_schema():
    values = {"key": "123", "value": "null", "items": "[1, 2]", "flag": "True"}
    body = "".join(f"<parameter={key}>{value}</parameter>" for key, value in values.items())
    played = await play(TaggedCodec(), f"<function=store>{body}</function>", "Done.")
    assert played.calls == [("store", {"key": "123", "value": None, "items": [1, 2], "flag": True})]


@each_codec
async def test_prose_before_calls_is_kept(codec):
    calls = written(codec, call("add", a=1, b=2), call("echo", text='}"{ ,]'))
    played = await play(codec, f"Let me see.\n{calls}", "Done.")
    assert played.calls == [ADDED, ("echo", {"text": '}"{ ,]'})]
    assert (played.result.messages[1].text, played.streamed) == ("Let me see.", "Let me see.Done.")


@each_reader
@pytest.mark.parametrize(
    "answer",
    [
        '{"name": "Ada"}',
        '{"name": "add"}',
        '{"name": "Ada", "arguments": {"a": 1}}',
        '{"name": "add", "description": "Add.", "parameters": {"type": "object"}}',
        f'{{"log": [{ADD}]}}',
        '{"type": "cat", "text": "Meow"}',
        '{"type": ["a"], "calls": 3}',
        'Use:\n```json\n{"name": "Ada"}\n```\nand [1], {x} or it\'s {"a": 1\n',
        "Models write `<tool_call>` and `</think>`.",
        "Minutes\nAction: ring the vendor\nObservation: none",
        "Next steps\nAction: now we wait.",
        "Recommended Action: add more salt.",
        "- Owner: Ada\n- Action: None\n- Observation: late",
        "Use the `Action:` label, or the `Final Answer:` label.",
        f"A call looks like `{HERMES}`, or like `{ADD}`.",
        "The <think> tag holds reasoning, and <tool_response> blocks follow a <tool_call> tag.",
        '{"role": "assistant", "content": "Hi."}',
        '{"type": "answer", "text": "Paris", "votes": 3}',
        '<function name="main"><parameter name="argv"/></function>',
        "functools has partial, and functools[0] is an error.",
        "[print(end=1)]",
        "[add(a=n, b=1) for n in numbers]",
        "Write [add(a=1, b=2)] for that.",
        "They are listed in <tools> and </tools>.",
        '{"name": "add", "parameters": {"type": "object", "properties": {"a": {}}}}',
    ],
)
async def test_an_ordinary_answer_is_text(codec, answer):
    played = await play(codec, answer)
    assert (played.calls, played.result.text, played.streamed) == ([], answer, answer)


@pytest.mark.parametrize(
    ("codec", "reply"),
    [
        (JSONCodec(), '{"type":"final","text":"It is \\"3\\"."}'),
        (JSONCodec(), 'Sure:\n```json\n{"type": "final", "text": "It is \\"3\\".",}\n```\nBye'),
        (JSONCodec(), "{'answer': 'It is \"3\".', 'type': 'final'}"),
        (ReActCodec(), 'Thought: I know.\nFinal Answer: It is "3".\n'),
        (JSONCodec(), 'Here: `{"type": "final", "text": "It is \\"3\\"."}`'),
        (JSONCodec(), '{"type": "answer", "text": "It is \\"3\\"."}'),
        (JSONCodec(), '{"type": "Final", "text": "It is \\"3\\"."}'),
        (ReActCodec(), 'Thought: So.\nAction: N/A\nFinal Answer: It is "3".'),
        (ReActCodec(), 'Thought: So.\nAction: None\nAction Input: None\nFinal Answer: It is "3".'),
        (ReActCodec(), 'Thought: So.\nAction: Final Answer\nAction Input: It is "3".'),
        (ReActCodec(), 'I know it now.\n**Final Answer**: It is "3".'),
        (ReActCodec(), '```\nThought: Hm.\nAction: None\nFINAL ANSWER:\nIt is "3".\n```'),
    ],
)
async def test_an_answer_is_read_out_of_its_form(codec, reply):
    played = await play(codec, reply)
    assert played.result.text == played.streamed == 'It is "3".'


@each_codec
def test_an_answer_streams_as_it_arrives(codec):
    decoder, deltas = start(codec)
    decoder.feed(TextDelta(written(codec, Text("One two")).partition(" two")[0]))
    assert joined(deltas) == "One"


@each_reader
def test_long_prose_streams_without_a_form(codec):
    decoder, deltas = start(codec)
    decoder.feed(TextDelta("word " * 50))
    assert joined(deltas).split() == ["word"] * 50


@each_codec
@pytest.mark.parametrize("opening", ["<think>", ""])
async def test_a_call_sketched_while_thinking_is_reasoning(codec, opening):
    sketch = "Maybe\n" + written(codec, call("add", a=1, b=2))
    played = await play(codec, f"{opening}{sketch}\n</think>\n{written(codec, Text('No.'))}")
    assert played.result.messages[-1].parts == (Reasoning(sketch), Text("No."))
    assert not [event for event in played.events if event.type.startswith("tool_")]


async def test_thinking_that_the_template_opened_never_streams_as_text():
    played = await play(TaggedCodec(thinking=True), "Hm.</think>No.")
    assert (played.streamed, joined(played.events, "reasoning_delta")) == ("No.", "Hm.")


MALFORMED = [
    (JSONCodec(), ENVELOPE[:-3]),
    (JSONCodec(), "{not json"),
    (JSONCodec(), '{"type": "tool_calls", "calls": []}'),
    (JSONCodec(), f'{{"type": "tool_calls", "calls": [{ADD}, {{"arguments": {{}}}}]}}'),
    (JSONCodec(), '{"type": "final"}'),
    (JSONCodec(), '{"type": "add", "text": "1 and 2"}'),
    (JSONCodec(), '{"type": "final", "text": "He said "hi" to me"}'),
    (ReActCodec(), ACTION[:-1]),
    (ReActCodec(), "Action: add"),
    (ReActCodec(), "Action: add\nAction Input: 1, 2"),
    (ReActCodec(), "Thought: I should add."),
    (ReActCodec(), "Thought: I add.\nObservation: 4\nFinal Answer: 4"),
    (TaggedCodec(), f"{HERMES}<tool_call>add(1, 2)</tool_call>"),
    (TaggedCodec(), '<tool_call>{"name": "store", "arguments": {"key": "a"}}, "flag": true}}'),
    (TaggedCodec(), "<function=add><parameter=a>1<parameter=b>2</parameter></function>"),
    (TaggedCodec(), "<function=echo><parameter=text>hel"),
    (TaggedCodec(), ADD[:-1]),
    (ReActCodec(), "Action: now we wait."),
    (ReActCodec(), 'Action: echo\nAction Input: ["a", "b'),
    # A bracket too early leaves arguments out.
    (JSONCodec(), f'{ENVELOPE}, "c": 3}}}}]}}'),
    (ReActCodec(), 'Action: store\nAction Input: {"key": "a"}, "flag": true}'),
    (TaggedCodec(), '<function=store>{"key": "a"}, "flag": true}</function>'),
    (TaggedCodec(), '{"name": "store", "parameters": {"key": "a"}}, "flag": true}}'),
    (TaggedCodec(), '[TOOL_CALLS][{"name": "store", "arguments": {"key": "a"}}], "flag": true}}]'),
]


@pytest.mark.parametrize(("codec", "reply"), MALFORMED)
async def test_what_is_malformed_is_asked_for_twice_more_and_then_an_error(codec, reply):
    played = await play(codec, reply, reply, "Done.")
    said, told = played.requests[1].messages[-2:]
    assert (said.text, played.calls) == (reply, [])
    assert written(codec, EXAMPLE) in told.text
    assert [message.text for message in played.result.messages] == ["Go", "Done."]
    with pytest.raises(CodecError) as caught:
        await play(codec, reply, reply, reply)
    assert caught.value.raw == reply


async def test_repairs_can_be_turned_off():
    with pytest.raises(CodecError):
        await play(JSONCodec(repairs=0), "{not json")


@each_codec
async def test_a_cut_answer_is_kept_and_not_asked_for_again(codec):
    cut = AssistantMessage((Text(written(codec, Text("One two")).partition(" two")[0]),))
    result = (await play(codec, ModelResponse(cut, "max_tokens"))).result
    assert (result.text, result.stop_reason) == ("One", "max_tokens")


@each_reader
async def test_native_calls_and_reasoning_are_not_lost(codec):
    thought, native = Reasoning("Hm.", {"signature": "s"}), ToolCall("own", "now")
    played = await play(codec, [thought, HERMES, native], [HERMES, call("add", a=1, b=2)], "Done.")
    assert played.calls == [("now", {}), ADDED, ADDED]  # not twice, where the server parsed it too
    assert played.result.messages[1].parts[:2] == (thought, native)
    told = [(it.index, it.name) for it in played.events if it.type == "tool_call_delta"]
    assert told == [(0, "now"), (1, "add"), (0, "add")]


@each_codec
async def test_a_broken_call_beside_a_native_one_gets_an_error_result(codec):
    played = await play(codec, ["<tool_call>{", call("now")], "Done.")
    assert [result.is_error for result in played.result.messages[2].parts] == [False, True]


@each_codec
@pytest.mark.parametrize("streamed", ["", "something else"])
def test_the_response_counts_whatever_was_streamed(codec, streamed):
    decoder, _ = start(codec)
    decoder.feed(TextDelta(streamed))
    message = decoder.finish(ModelResponse(AssistantMessage((Text(HERMES),)))).message
    assert [(part.name, part.arguments) for part in message.parts] == [ADDED]


async def test_rescue_is_opt_in_and_leaves_other_replies_untouched():
    assert (await play(NativeCodec(), HERMES)).result.text == HERMES
    assert (await play(NativeCodec(rescue=True), HERMES, tools=[])).result.text == HERMES
    parts = (Text("As ", {"citations": [1]}), Text("cited.\n"))
    assert (await play(NativeCodec(rescue=True), list(parts))).result.messages[1].parts == parts

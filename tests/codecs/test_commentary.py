"""A codec keeps what a provider says of a reply beside its words."""

from dataclasses import replace

import pytest

from lite_agent import AssistantMessage, ModelRequest, ModelResponse, Text
from lite_agent.codecs import CodeCodec, NativeCodec
from lite_agent.core import History, TextDelta
from tests.codecs.scripts import CODECS, TOOLS, each_reader, play

ASIDE = Text("Let me see.", {"phase": "commentary"}, commentary=True)
ANSWER = Text("It is 3.", {"phase": "final_answer", "annotations": [{"url": "u"}]})
ALL = {**CODECS, "rescue": NativeCodec(rescue=True), "code": CodeCodec(require_execution=False)}


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("parts", [(ASIDE, ANSWER), (ASIDE,)], ids=["both", "commentary alone"])
def test_a_reply_is_read_as_it_was_written(name, parts):
    codec, tools = ALL[name], () if name == "code" else TOOLS
    request = ModelRequest(messages=History([AssistantMessage(parts)]), tools=tools)
    written = codec.encode(request).messages[0]
    assert [part.vendor for part in written.parts] == [part.vendor for part in parts]

    raw = ModelResponse(written, stop_details={"type": "end_turn"}, adjustments=("No top_p.",))
    decoder = codec.decoder(request, lambda delta: None)
    decoder.feed(TextDelta(written.text))
    read = decoder.finish(raw)
    assert tuple(replace(it, text=it.text.strip()) for it in read.message.parts) == parts
    assert replace(read, message=written) == raw


@each_reader
async def test_a_call_in_commentary_runs(codec):
    call = '<tool_call>{"name": "add", "arguments": {"a": 1, "b": 2}}</tool_call>'
    played = await play(codec, [replace(ASIDE, text=f"Adding.\n{call}")], [ASIDE, ANSWER])
    assert (played.calls, played.result.output) == ([("add", {"a": 1, "b": 2})], "It is 3.")
    assert played.result.messages[1].parts[0] == replace(ASIDE, text="Adding.")

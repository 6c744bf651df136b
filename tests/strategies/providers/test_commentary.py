"""What tells the parts of a reply apart is kept, and goes back as its vendor wants it."""

import pytest

from lite_agent import Agent
from lite_agent.core import Citation, ModelResponse, Reasoning, Text, VendorBlock
from lite_agent.strategies.providers.wire.encoding import REASONING_RESET
from tests.strategies.providers.exchange import (
    CHAT,
    RESPONSES,
    ask,
    chunk,
    reply,
    request,
    response_to,
    serving,
    stream,
)
from tests.strategies.providers.test_reply_endings import ending, streamed_or_not

CITED = [{"type": "url_citation", "url_citation": {"url": f"https://{it}.example"}} for it in "ab"]
SOURCES = (Citation("https://a.example"), Citation("https://b.example"))


@pytest.fixture
def anyio_backend():
    return "asyncio"


def phased(*pairs):
    output = [
        {"type": "message", "id": phase, "phase": phase, "content": [{"text": text}]}
        for phase, text in pairs
    ]
    return ending(RESPONSES, None, status="completed", output=output)


@streamed_or_not
async def test_the_output_is_the_answer_alone(streamed):
    parts = [Text("Let me see.", commentary=True), "Paris."]
    async with serving(RESPONSES, parts, stream=streamed) as (provider, _):
        result = await Agent(provider).send("Hi")
    assert (result.output, result.messages[-1].text) == ("Paris.", "Let me see.Paris.")


@pytest.mark.parametrize("reset", [False, True])
async def test_phases_go_back_with_or_without_the_reasoning(reset):
    sent = phased(("commentary", "Hm."), ("final_answer", "Paris."))
    async with serving(RESPONSES, sent, "Bye") as (provider, server):
        message = (await ask(provider)).message
        later = reply(*[REASONING_RESET] * reset, Text("Yes."), origin=message.origin)
        await ask(provider, request("Hi", message, "Sure?", later, "Go on"))
    items = server.requests[1].body["input"][1:3]
    assert [item["phase"] for item in items] == ["commentary", "final_answer"]


async def test_a_chat_servers_commentary_channel_is_no_answer():
    aside = [chunk(content=text, channel="commentary") for text in ("Let me ", "see.")]
    message = (await response_to(CHAT, stream(*aside, chunk("stop", content="Paris.")))).message
    assert message.parts == (Text("Let me see.", commentary=True), Text("Paris."))


async def test_chat_sources_are_kept_and_only_a_signature_goes_back():
    sources, signed = {"citations": ["https://c.example"]}, {"google": {"thought_signature": "s"}}
    sent = stream(
        chunk(annotations=CITED[:1]) | sources,
        chunk(content="Paris.") | sources,
        chunk("stop", annotations=CITED[1:], extra_content=signed),
    )
    async with serving(CHAT, sent, "Bye") as (provider, server):
        message = (await ask(provider)).message
        await ask(provider, request("Hi", message, "Go on"))
    kept = {"annotations": CITED, "extra_content": signed, **sources}
    assert message.parts == (Text("Paris.", kept, citations=SOURCES),)
    back = {"role": "assistant", "content": "Paris.", "extra_content": signed}
    assert server.requests[1].body["messages"][1] == back


async def test_a_whole_chat_reply_keeps_its_annotations():
    sent = ending(CHAT, "stop", False, message={"content": "Paris.", "annotations": CITED})
    assert (await response_to(CHAT, sent)).message.parts == (
        Text("Paris.", {"annotations": CITED}, citations=SOURCES),
    )


async def test_an_image_without_text_is_kept():
    images = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]
    response = await response_to(CHAT, stream(chunk("stop", images=images)))
    assert response.message.parts == (VendorBlock({"images": images}),)


async def test_an_annotation_that_is_only_streamed_is_kept():
    sent = stream(
        {"type": "response.output_text.delta", "delta": "Paris."},
        {"type": "response.output_text.annotation.added", "annotation": CITED[0]},
        {"type": "response.completed"},
    )
    [text] = (await response_to(RESPONSES, sent)).message.parts
    assert text.vendor["annotations"] == CITED[:1]


async def test_a_stop_sequence_keeps_the_labels():
    sent = ModelResponse(
        reply(Reasoning("Hm."), Text("So.", commentary=True), Text("Paris. END x"))
    )
    async with serving(RESPONSES, sent) as (provider, _):
        assert (await ask(provider, request(stop=[" END"]))).message.answer == "Paris."

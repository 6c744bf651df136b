"""Every codec keeps a reply's citations, and leaves hosted tools to the provider."""

import json

import pytest

from lite_agent import Agent, Citation, Text
from lite_agent.codecs import CodeCodec, NativeCodec
from lite_agent.strategies import WebSearch
from lite_agent.testing import FakeProvider
from tests.codecs.scripts import CODECS, TOOLS, written

ALL = {**CODECS, "rescue": NativeCodec(rescue=True), "code": CodeCodec()}
SOURCE = Citation("https://a.example")


def answering(name, text):
    return json.dumps({"response": text}) if name == "code" else written(ALL[name], Text(text))


async def reply_to(name, script, *more):
    model = FakeProvider([script])
    tools = [] if name == "code" else TOOLS
    result = await Agent(model, codec=ALL[name], tools=[*tools, *more]).send("Where?")
    return result.messages[-1], model.requests[0]


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("answer", ["It is Paris, I read.", 'It is\n"Paris", I read.'])
async def test_a_citation_still_points_at_its_words(name, answer):
    before, after = answering(name, answer).split("Paris")
    message, _ = await reply_to(name, ["\n" + before, "Paris", SOURCE, after])
    [citation] = message.citations
    assert (citation.url, message.text[slice(*citation.span)]) == (SOURCE.url, "Paris")


async def test_a_citation_of_the_whole_wrapping_covers_the_answer():
    message, _ = await reply_to("json", [written(ALL["json"], Text("Paris.")), SOURCE])
    assert (message.text, message.citations[0].span) == ("Paris.", (0, 6))


async def test_a_citation_whose_words_are_gone_is_kept_without_a_span():
    start, end = json.dumps({"thinking": "Lyon?", "response": "Paris."}).split("Lyon")
    message, _ = await reply_to("code", [start, "Lyon", SOURCE, end])
    assert message.citations == (SOURCE,)


@pytest.mark.parametrize("name", sorted(ALL.keys() - {"rescue"}))
async def test_a_hosted_tool_is_not_put_in_the_prompt(name):
    _, asked = await reply_to(name, answering(name, "Paris."), WebSearch())
    assert asked.tools == (WebSearch(),)
    assert "web_search" not in f"{asked.system}{asked.settings}"

"""Against a stand-in, which answers as Ollama 0.24 does."""

import json
from contextlib import contextmanager

import pytest

from lite_agent import Agent, ProviderError, Usage
from lite_agent.core import AssistantMessage, ModelResponse, Text
from lite_agent.strategies import resolve_model
from lite_agent.testing import ScriptedServer, call
from lite_agent.testing.loopback import HTTPReply

LOADED = {"/api/ps": {"models": [{"name": "m:latest", "context_length": 512}]}}
LONG = "apple pear " * 200


@contextmanager
def ollama(script, *, fits, pages=LOADED):
    server, checks = ScriptedServer(script, pages=pages), []
    compatible = server._loopback.answer

    def answer(path, headers, data):
        if path != "/api/chat":
            return compatible(path, headers, data)
        checks.append(json.loads(data))
        body = b"{}" if fits else b'{"error":"the input length exceeds the context length"}'
        return HTTPReply(200 if fits else 400, {"content-type": "application/json"}, [body])

    server._loopback.answer = answer
    with server:
        yield resolve_model("ollama:m", base_url=server.url), checks


@pytest.mark.parametrize(("read", "fits"), [(512, True), (2, False)], ids=["tokens", "messages"])
async def test_an_answer_to_a_cut_prompt_is_an_overflow(read, fits):
    reply = ModelResponse(AssistantMessage((Text("A guess."),)), usage=Usage(read, 2))
    with ollama([reply], fits=fits) as (model, _):
        async with Agent(model) as agent:
            with pytest.raises(ProviderError, match="context length is 512") as raised:
                await agent.send(LONG)
    assert raised.value.kind == "context_overflow"


async def test_a_prompt_that_fits_is_answered():
    def add(a: int) -> int:
        return a + 1

    with ollama([call("add", a=1), "2"], fits=True) as (model, checks):
        async with Agent(model, tools=[add]) as agent:
            assert (await agent.send(LONG)).text == "2"
    prompt, reply, result = checks[-1]["messages"]
    assert (prompt["content"], result["content"], checks[-1]["truncate"]) == (LONG, "2", False)
    assert reply["tool_calls"][0]["function"] == {"name": "add", "arguments": {"a": 1}}


@pytest.mark.parametrize("pages", [{}, {"/api/ps": {"models": []}}, {"/api/ps": [1]}])
async def test_a_model_whose_window_is_not_told_is_asked_once(pages):
    with ollama(["Hello."], fits=False, pages=pages) as (model, checks):
        async with Agent(model) as agent:
            assert ((await agent.send(LONG)).text, checks) == ("Hello.", [])

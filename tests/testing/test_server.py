"""The scripted server, as other clients than ours see it."""

import json
from itertools import count

import anthropic
import httpx
import openai
import pytest

from lite_agent.core import ConfigError, ProviderError, Reasoning, ToolCall
from lite_agent.testing import Fault, RawReply, ScriptedServer

REPLY = [Reasoning("Let me see."), "I will add.", ToolCall("", "add", {"a": 1, "b": 2})]
HI = [{"role": "user", "content": "Hi"}]
BODY = {"model": "m", "messages": HI, "stream": True}


@pytest.fixture(scope="module")
def http():
    with httpx.Client(trust_env=False) as client:
        yield client


def test_anthropics_client_reads_it_streamed_and_whole():
    asked = {"model": "m", "max_tokens": 9, "messages": HI}
    with (
        ScriptedServer([REPLY, REPLY], split=1) as server,
        anthropic.Anthropic(base_url=server.url.removesuffix("/v1"), api_key="k") as client,
        client.messages.stream(**asked) as stream,
    ):
        messages = [stream.get_final_message(), client.messages.create(**asked)]
    for message in messages:
        thinking, text, call = message.content
        assert (thinking.thinking, text.text) == ("Let me see.", "I will add.")
        assert (call.input, message.stop_reason) == ({"a": 1, "b": 2}, "tool_use")


def test_openais_client_reads_both_formats_streamed_and_whole():
    with (
        ScriptedServer([REPLY] * 4, split=1) as server,
        openai.OpenAI(base_url=server.url, api_key="k") as client,
    ):
        with client.chat.completions.stream(model="m", messages=HI) as stream:
            chats = [stream.get_final_completion()]
        chats.append(client.chat.completions.create(model="m", messages=HI))
        with client.responses.stream(model="m", input="Hi") as stream:
            responses = [stream.get_final_response()]
        responses.append(client.responses.create(model="m", input="Hi"))
    for chat in chats:
        message = chat.choices[0].message
        assert message.content == "I will add."
        assert json.loads(message.tool_calls[0].function.arguments) == {"a": 1, "b": 2}
    for response in responses:
        assert response.output_text == "I will add."
        assert json.loads(response.output[2].arguments) == {"a": 1, "b": 2}


def test_a_refused_request_uses_no_item_and_a_spent_script_says_so(http):
    with ScriptedServer(["Hi"]) as server:
        url = f"{server.url}/chat/completions"
        replies = [http.post(url, json=body) for body in (BODY | {"tools": []}, BODY, BODY)]
        assert http.post(f"{server.url}/nowhere", json=BODY).status_code == 404
        assert http.post(url, content=b"{").status_code == 400
    assert [reply.status_code for reply in replies] == [400, 200, 400]
    assert "empty array" in server.refusals[0]
    assert "no item left for request 3" in replies[2].text


def test_an_iterator_is_read_an_item_for_each_request_so_it_may_be_endless(http):
    numbers = count()
    with ScriptedServer(f"Reply{next(numbers)}" for _ in range(1000)) as server:
        assert "Reply0" in http.post(f"{server.url}/chat/completions", json=BODY).text
    assert next(numbers) == 1


def test_checks_can_be_turned_off(http):
    with ScriptedServer(["Hi"], check=False) as server:
        assert http.post(f"{server.url}/messages", json=BODY | {"tools": []}).status_code == 200


def test_split_cuts_the_same_bytes_into_pieces(http):
    data = bytes(range(256)) * 4
    with (
        ScriptedServer([RawReply(data)], split=7) as server,
        http.stream("POST", f"{server.url}/chat/completions", json=BODY) as response,
    ):
        pieces = list(response.iter_raw())
    assert (b"".join(pieces), len(pieces) > 5) == (data, True)


def test_an_error_carries_its_status_and_its_wait(http):
    with ScriptedServer([ProviderError("Busy.", "overloaded", retry_after=2)]) as server:
        response = http.post(f"{server.url}/messages", json=BODY | {"max_tokens": 1})
    assert (response.status_code, response.headers["retry-after"]) == (529, "2")


def test_leaving_the_block_ends_a_stall(http):
    with ScriptedServer([Fault("Hi", "stall")]) as server:
        request = http.build_request("POST", f"{server.url}/chat/completions", json=BODY)
        response = http.send(request, stream=True)
        assert not server.wait_until_idle(0.01)
    assert server.wait_until_idle(0)
    with pytest.raises(httpx.RemoteProtocolError):
        response.read()


def test_what_an_item_raises_comes_out_of_the_block(http):
    with pytest.raises(KeyError), ScriptedServer([lambda request: request.body["no"]]) as server:
        assert "raised KeyError" in http.post(f"{server.url}/chat/completions", json=BODY).text


def test_misuse_is_explained():
    with pytest.raises(ConfigError, match="not running"):
        _ = ScriptedServer().url
    with pytest.raises(ConfigError, match="'stall'"):
        Fault("Hi", "hang")
    with pytest.raises(ConfigError, match="list of replies"):
        ScriptedServer(Fault("Hi", "drop"))
    for text in ("<html>", [b"data: ", "{}"]):
        with pytest.raises(ConfigError, match="bytes"):
            RawReply(text, 502)

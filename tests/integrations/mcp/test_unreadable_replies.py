"""A reply that is not valid gives its text or an error, and never the call's timeout."""

import json

import pytest
from starlette.responses import Response

from lite_agent import LiteAgentError
from lite_agent.integrations.mcp import MCPTools
from lite_agent.testing import call
from tests.integrations.mcp.support import SAY, play, scripted, served
from tests.integrations.mcp.test_http_failures import Flaky


def reply(text):
    result = '{"content": [{"type": "text", "text": "' + text + '"}]}'
    return '{"jsonrpc": "2.0", "id": ID, "result": ' + result + "}"


def say(raw):
    return call("s__say", raw=raw)


@pytest.fixture
async def server(tmp_path, monkeypatch):
    monkeypatch.setattr("lite_agent.integrations.mcp.streams._SECONDS_FOR_TRUE_REPLY", 0.05)
    async with scripted(tmp_path) as server:
        yield server


async def test_a_reply_that_can_be_read_leniently_gives_its_text(server):
    hi, log = reply("hi"), '{"jsonrpc": "2.0", "method": "notifications/message", "params": {}}'
    cases = {
        reply("\x1b[31mred\t\0"): "\x1b[31mred\t\0",
        reply("\x1b\\ud83d"): "\x1b\ufffd",
        reply(r"a\ud83d \uDE00\ud83d\ude00 \\ud83d"): "a\ufffd \ufffd\U0001f600 \\ud83d",
        reply(r"\ud83d\ude00é" * 20_000): "\U0001f600é" * 20_000,
        f"\ufeff{hi}\r": "hi",
        f"Working...{hi}": "hi",
        f"{hi}done": "hi",
        f"{log}{hi}": "hi",
        f"[{log}, {hi}]": "hi",
        hi.replace('"jsonrpc": "2.0", ', ""): "hi",
        f"Last words: {hi}EXIT": "hi",
    }
    got = await play(server, *map(say, cases))
    assert [it.text for it in got] == list(cases.values())


async def test_any_other_reply_fails_its_call_and_the_next_call_works(server):
    cases = [
        reply("hi")[:-9],
        reply("two\nlines"),
        reply("C:\\Users"),
        reply("hi").replace('"', "'"),
        reply("hi").replace("ID", "9999"),
        reply("hi").replace('"id": ID, ', ""),
        '{"result": {"content": [{"type": "text", "text": "a\nb"}]}, "jsonrpc": "2.0", "id": ID}',
        '{\n  "jsonrpc": "2.0",\n  "id": ID,\n  "result": {}\n}',
        '{"jsonrpc": "2.0", "id": ID}',
        '{"jsonrpc": "2.0", "id": ID, "result": null}',
        '{"jsonrpc": "2.0", "id": ID, "error": "No."}',
        '{"jsonrpc": "2.0", "id": null, "error": {"code": -32700, "message": "No."}}',
        '{"jsonrpc": "2.0", "id": ID, "result": {"a": ' + "[" * 100_000 + "]" * 100_000 + "}}",
    ]
    *failed, last = await play(server, *map(say, cases), say(reply("hi")))
    assert ["cannot be read" in it.text for it in failed] == [True] * len(cases)
    assert all(it.is_error and "outcome is unknown" in it.text for it in failed)
    assert last.text == "hi"


@pytest.mark.slow
async def test_a_broken_reply_fails_no_other_call(server):
    slow = say("PAUSE" + reply("hi"))
    broken, whole = await play(server, [say(reply("hi")[:-9]), slow])
    assert (broken.is_error, whole.text) == (True, "hi")


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_logs_on_standard_output_fail_no_call(tmp_path):
    request = {"jsonrpc": "2.0", "id": "ID", "method": "tools/call", "params": {"result": 1}}
    logs = [
        "Starting\n\n42\n[1]",
        f"Received {json.dumps(request)}",
        json.dumps(request, indent=2),
        '{"level": "info", "id": ID, "result": "ok"}',
        "PAUSESending " + reply("shortened")[:-9],
        "Sending " + reply("redacted"),
        reply("hi"),
    ]
    async with scripted(tmp_path) as server:
        assert (await play(server, say("\n".join(logs))))[0].text == "hi"


async def test_a_list_is_read_in_the_same_way(tmp_path, server):
    listing = json.dumps([SAY | {"description": "BOLD"}])
    async with scripted(tmp_path, listing.replace("BOLD", "\x1b[1m")) as lenient:
        assert (await lenient.tools())[0].description == "\x1b[1m"
    async with scripted(tmp_path, listing[:-5]) as broken:
        with pytest.raises(LiteAgentError, match=r"did not list its tools.*not a valid reply"):
            await broken.tools()


class Garbling(Flaky):
    async def answer(self, request):
        message = await request.json() if request.method == "POST" else {}
        if message.get("method") != "tools/call":
            return await super().answer(request)
        asked = message["params"]["arguments"]
        return Response(asked["raw"].replace("ID", str(message["id"])), media_type=asked["kind"])


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_over_http_too_no_call_is_left_waiting(server):
    bodies = [reply("\x1b"), reply("hi")[:-9], "", '{"jsonrpc": "2.0", "id": ID}']
    bodies.append('{"jsonrpc": "2.0", "method": "notifications/message", "params": {}}')
    calls = [call("s__work", raw=f"data: {it}\n\n", kind="text/event-stream") for it in bodies]
    bodies[-1] = reply("hi").replace("ID", "9999")
    calls += [call("s__work", raw=it, kind="application/json") for it in bodies]
    calls.append(call("s__work", raw="<html>", kind="text/html"))
    with served(Garbling()) as url:
        async with MCPTools("s", url, timeout=20) as remote:
            got = await play(remote, *calls)
    assert [it.is_error and "timed out" not in it.text for it in got] == [True] * len(calls)

import json

import httpx
import pytest

from lite_agent.cli import main
from lite_agent.core import AssistantMessage, ModelResponse, ProviderError, Text
from lite_agent.strategies.providers.probe.trials import probe
from lite_agent.testing import Fault, RawReply, ScriptedServer, call

NO_TOOLS = ProviderError("m does not support tools")
ABILITIES = ("streaming", "usage", "tools", "parallel_calls", "tool_schemas", "output_schemas")


def able(request):
    body = json.dumps(request.body)
    if "add_contact" in body:
        return call("add_contact", person={"name": "Ada", "age": 36})
    if "get_weather" in body:
        return [call("get_weather", city=city) for city in ("Paris", "Rome") if city in body]
    return '{"probe_answer": "Hello"}' if "json_schema" in body else "Hello."


def listing(**fields):
    return {"/v1/models": {"data": [{"id": "nomic-embed"}, {"id": "m", **fields}]}}


@pytest.fixture
def probed(capsys):
    def run(model, *options, pages=None, suffix="/v1", **server):
        with ScriptedServer([model] * 20, pages=listing() | (pages or {}), **server) as endpoint:
            code = main(["probe", endpoint.url.removesuffix("/v1") + suffix, "--json", *options])
        out, err = capsys.readouterr()
        return json.loads(out) if code == 0 else (code, err)

    return run


@pytest.mark.parametrize("suffix", ["", "/v1/", "/v1/chat/completions"])
def test_an_able_endpoint_is_found_under_any_form_of_its_url(probed, suffix):
    report = probed(able, suffix=suffix)
    assert [report[name] for name in ABILITIES] == [True] * 6
    assert (report["models"], report["model"]) == (["nomic-embed", "m"], "m")
    assert (report["codec"], report["window"], report["url"][-3:]) == ("native", None, "/v1")


@pytest.mark.parametrize("format", ["anthropic", "openai-responses"])
def test_the_other_wire_formats_are_found(probed, format):
    report = probed(lambda it: able(it) if it.format == format else RawReply(b"no", 404))
    assert (report["format"], [report[name] for name in ABILITIES]) == (format, [True] * 6)


def test_a_server_that_ignores_what_it_is_asked_gets_no_credit(probed):
    report = probed(ModelResponse(AssistantMessage((Text("Hello."),))), stream=False)
    assert [report[name] for name in ABILITIES] == [False] * 6
    assert report["codec"] == "react"


def test_a_server_that_refuses_stream_options_is_asked_without(probed):
    refusal = ProviderError("Unknown field: stream_options")
    report = probed(lambda it: refusal if "stream_options" in it.body else able(it))
    assert (report["streaming"], report["usage"], report["tools"]) == (True, False, True)


@pytest.mark.parametrize(
    ("with_tools", "without", "codec"),
    [
        ('<tool_call>{"name": "get_weather"}</tool_call>', "Hello.", "tagged"),
        (NO_TOOLS, '<tool_call>{"name": "get_weather"}</tool_call>', "tagged"),
        (NO_TOOLS, '```json\n{"name": "get_weather", "arguments": {}}\n```', "json"),
        (ProviderError("tools param requires --jinja flag", status=500), "Hello.", "react"),
        (ProviderError("Busy.", "overloaded"), "Hello.", None),
    ],
)
def test_the_codec_follows_from_how_the_model_calls(probed, with_tools, without, codec):
    report = probed(lambda request: with_tools if "tools" in request.body else without)
    assert (report["codec"], report["tools"]) == (codec, False if codec else None)


TRAINED = {"max_context_length": 131072}
LOADED = {"key": "m", "loaded_instances": [{"id": "m", "config": {"context_length": 4096}}]}
RUNNING = [{"name": "other", "context_length": 9}, {"name": "m:latest", "context_length": 4096}]


@pytest.mark.parametrize(
    ("pages", "window"),
    [
        (listing(max_model_len=4096), 4096),
        ({"/props": {"default_generation_settings": {"n_ctx": 4096}}}, 4096),
        (listing(meta={"n_ctx_train": 131072}), None),
        (listing(context_length=131072) | {"/api/ps": {"models": RUNNING}}, 4096),
        ({"/api/ps": {"models": []}, "/api/show": {"parameters": "top_k 1\nnum_ctx  4096"}}, 4096),
        (listing(context_length=131072) | {"/api/ps": {"models": []}}, None),
        ({"/api/v1/models": {"models": [LOADED | TRAINED]}}, 4096),
        ({"/api/v0/models": {"data": [{"id": "m", "loaded_context_length": 4096}]}}, 4096),
        (listing(**TRAINED) | {"/api/v0/models": {"data": [{"id": "m"} | TRAINED]}}, None),
        (listing(context_length=4096), 4096),
        (listing(max_model_len="big") | {"/props": [1], "/api/v1/models": {"models": 3}}, None),
    ],
)
def test_the_window_is_the_one_that_the_model_runs_with(probed, pages, window):
    assert probed(able, pages=pages)["window"] == window


@pytest.mark.parametrize(
    ("model", "options", "code", "words"),
    [
        (ProviderError("No key.", "auth"), [], 1, "--key-variable"),
        (ProviderError("No such model.", status=404), ["--model", "x"], 1, "lists nomic-embed, m"),
        (RawReply(b"", 307, {"location": "/elsewhere"}), [], 1, "redirects to /elsewhere"),
        (RawReply(b"<html>Sign in</html>"), [], 1, "Sign in"),
        (Fault("Hello.", "stall"), ["--timeout", "0.3"], 1, "did not answer in 0.3 s"),
        (able, ["--key-variable", "NO_SUCH_VARIABLE"], 2, "not set"),
    ],
)
def test_a_failure_is_a_sentence(probed, model, options, code, words):
    failed, message = probed(model, *options)
    assert (failed, words in message) == (code, True), message


def test_only_a_named_key_is_sent_and_the_servers_words_are_harmless(monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv("MINE", "mine")
    with ScriptedServer([able] * 10, pages={"/v1/models": {"data": [{"id": "\x1b[2J"}]}}) as server:
        assert (
            main(["probe", server.url]) == main(["probe", server.url, "--key-variable=MINE"]) == 0
        )
    keys = [request.headers.get("authorization") for request in server.requests]
    assert keys == [None] * 5 + ["Bearer mine"] * 5
    out = capsys.readouterr().out
    assert "parallel calls  yes\n" in out
    assert "\x1b" not in out


async def test_every_request_goes_through_the_callers_client():
    seen = []

    async def note(request):
        seen.append(request.url.path)

    with ScriptedServer([able] * 5) as server:
        async with httpx.AsyncClient(event_hooks={"request": [note]}, verify=False) as client:
            assert (await probe(server.url, model="m", client=client)).tools
            assert not client.is_closed
    assert len(seen) == len(server.requests) + len(server.refusals)

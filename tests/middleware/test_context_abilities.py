"""What the providers ask of the vendors' own hosts, through a mock that opens no socket."""

import json

import httpx2
import pytest
from anthropic import AsyncAnthropic
from openai import AsyncOpenAI

from lite_agent import Agent, ProviderError, UserMessage
from lite_agent.core import History, ModelRequest, ModelSettings
from lite_agent.middleware import ContextEngine, Fallback
from lite_agent.strategies import AnthropicProvider, OpenAIProvider, OpenAIResponsesProvider
from lite_agent.testing import FakeProvider, ScriptedServer
from tests.windowed import fetch

REQUEST = ModelRequest(
    messages=History([UserMessage.of("Hello.")]),
    system="Be brief.",
    tools=[fetch],
    settings=ModelSettings(max_tokens=50, temperature=0),
)
REPLY = {
    "type": "message",
    "content": [{"type": "text", "text": "Hi."}],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 9, "output_tokens": 2},
}


@pytest.fixture
def anyio_backend():
    return "asyncio"


def mocked(kind, url, answer, **options):
    seen = []

    def handle(request):
        body = json.loads(request.content or "{}")
        seen.append((request.url.path, body, request.headers.get("anthropic-beta")))
        status, reply = answer(request.url.path, body)
        return httpx2.Response(status, json=reply)

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(handle), trust_env=False)
    return kind(base_url=url, api_key="none", http_client=http, **options), seen


def anthropic(refusal=None, **options):
    def answer(path, body):
        if refusal and "context_management" in body:
            return refusal[0], {"type": "error", "error": {"message": refusal[1]}}
        others = {"/v1/models/claude": {"max_input_tokens": 200_000}, "/v1/messages": REPLY}
        return 200, others.get(path, {"input_tokens": 77})

    client, seen = mocked(AsyncAnthropic, "https://api.anthropic.com", answer, **options)
    return AnthropicProvider("claude", client=client), seen


async def test_anthropic_counts():
    model, seen = anthropic()
    assert await model.count_tokens(REQUEST) == 77
    ((path, body, _),) = seen
    assert (path, set(body)) == (
        "/v1/messages/count_tokens",
        {"model", "messages", "system", "tools"},
    )


async def test_responses_counts():
    url = "https://api.openai.com/v1"
    client, seen = mocked(AsyncOpenAI, url, lambda *_: (200, {"input_tokens": 66}))
    assert await OpenAIResponsesProvider("gpt-5", client=client).count_tokens(REQUEST) == 66
    ((path, body, _),) = seen
    assert path == "/v1/responses/input_tokens"
    assert set(body) == {"model", "input", "instructions", "tools"}


async def test_anthropic_tells_its_window_once_and_is_asked_for_edits():
    model, seen = anthropic(default_headers={"anthropic-beta": "own"})
    for native in (True, False):
        await Agent(model, tools=[fetch], middleware=[ContextEngine(native=native)]).send("Hello.")
    window, edited, plain = seen
    assert window[0] == "/v1/models/claude"
    (edit,) = edited[1]["context_management"]["edits"]
    assert (edit["type"], edit["trigger"]["value"]) == ("clear_tool_uses_20250919", 183_616)
    assert edited[2] == "own,context-management-2025-06-27"
    assert ("context_management" in plain[1], plain[2]) == (False, "own")


async def test_refused_edits_are_not_asked_for_again():
    model, seen = anthropic((400, "context_management: Extra inputs are not permitted"))
    agent = Agent(model, tools=[fetch], middleware=[ContextEngine(window=9000)])
    assert [(await agent.send("Hello.")).text for _ in range(2)] == ["Hi.", "Hi."]
    assert ["context_management" in body for _, body, _ in seen] == [True, False, False]


async def test_edits_do_not_reach_a_fallback():
    (model, _), spare = anthropic((529, "Overloaded")), FakeProvider(["Spare."])
    layers = [ContextEngine(window=9000), Fallback(spare)]
    assert (await Agent(model, tools=[fetch], middleware=layers).send("Hello.")).text == "Spare."
    assert spare.requests[0].settings.extra == {}


async def test_an_odd_reply_is_a_provider_error():
    client, _ = mocked(AsyncAnthropic, "https://api.anthropic.com", lambda *_: (200, []))
    with pytest.raises(ProviderError, match="input_tokens"):
        await AnthropicProvider("claude", client=client).count_tokens(REQUEST)


@pytest.mark.parametrize("kind", [AnthropicProvider, OpenAIProvider, OpenAIResponsesProvider])
async def test_an_unknown_server_is_asked_nothing(kind):
    with ScriptedServer() as server:
        model = kind("model", base_url=server.url, api_key="none")
        assert (await model.context_window(), await model.count_tokens(REQUEST)) == (None, None)
        assert server.connections == 0

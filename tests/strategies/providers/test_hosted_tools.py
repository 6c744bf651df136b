"""Tools that the vendor runs: their JSON, and the models that cannot have them."""

import json

import pytest

from lite_agent import Agent, ConfigError, ProviderError
from lite_agent.middleware import Fallback
from lite_agent.strategies import CodeExecution, PrefixedTools, WebSearch, resolve_model
from lite_agent.testing import FakeProvider, RecordingProvider, ReplayProvider, call
from lite_agent.testing.replay import ReplayError
from tests.strategies.providers.exchange import ANTHROPIC, CHAT, Offered, request, serving

ONLY = WebSearch(allowed_domains=["a.example"])
NOT = WebSearch(blocked_domains=["b.example"], max_uses=2)
CLAUDE, GPT = "anthropic:claude-sonnet-4-6", "openai:gpt-5"
ROUTED, SEARCHER = "openrouter:anthropic/claude-sonnet-4.6", "openai-chat:gpt-5-search-api"
SEARCH = {"type": "web_search_20250305", "name": "web_search"}


@pytest.fixture(autouse=True)
def usual_hosts(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)


def body(provider, *tools, **settings):
    provider = resolve_model(provider) if isinstance(provider, str) else provider
    return json.loads(provider._body(request(tools=tools, system="s", **settings)).data)


@pytest.mark.parametrize(
    ("model", "tool", "sent"),
    [
        (CLAUDE, ONLY, SEARCH | {"allowed_domains": ["a.example"]}),
        (CLAUDE, NOT, SEARCH | {"blocked_domains": ["b.example"], "max_uses": 2}),
        (GPT, WebSearch(), {"type": "web_search"}),
        (GPT, ONLY, {"type": "web_search", "filters": {"allowed_domains": ["a.example"]}}),
        (
            ROUTED,
            NOT,
            {
                "type": "openrouter:web_search",
                "parameters": {"excluded_domains": ["b.example"], "max_uses": 2},
            },
        ),
    ],
)
def test_a_search_is_sent_in_its_vendors_words_beside_the_functions(model, tool, sent):
    assert body(model, tool, Offered())["tools"] == [*body(model, Offered())["tools"], sent]


def test_a_search_model_is_asked_by_a_field():
    sent = body(SEARCHER, WebSearch(), tool_choice="web_search")
    assert sent["web_search_options"] == {}
    assert not sent.keys() & {"tools", "tool_choice"}


def test_a_hosted_tool_can_be_forced():
    forced = {"tool_choice": "code_execution"}
    assert body(CLAUDE, CodeExecution(), **forced)["tool_choice"]["name"] == "code_execution"
    sent = body(GPT, CodeExecution(), **forced)
    assert sent["tool_choice"]["tools"] == [{"type": "code_interpreter"}]
    assert "code_interpreter_call.outputs" in sent["include"]


def test_agents_that_share_a_provider_keep_their_own_domains():
    provider = resolve_model(CLAUDE)
    assert "allowed_domains" not in body(provider, WebSearch())["tools"][0]
    assert body(provider, ONLY)["tools"][0]["allowed_domains"] == ["a.example"]


class Plain:
    model = "plain"

    async def complete(self, request, sink):
        raise AssertionError


@pytest.mark.parametrize(
    ("model", "tool", "words"),
    [
        ("ollama:qwen3", WebSearch(), "qwen3 cannot have WebSearch"),
        ("openai-chat:gpt-5", WebSearch(), "OpenAIResponsesProvider"),
        (ROUTED, CodeExecution(), "cannot have CodeExecution"),
        ("openrouter:openai/gpt-5", NOT, "no blocked_domains"),
        (GPT, NOT, "no blocked_domains"),
        (GPT, WebSearch(max_uses=1), "no max_uses"),
        (SEARCHER, ONLY, "no allowed_domains"),
        (Plain(), WebSearch(), "Plain has no such tools"),
    ],
)
def test_what_a_model_cannot_have_is_refused_when_the_agent_is_built(model, tool, words, tmp_path):
    for provider in (model, RecordingProvider(model, tmp_path / "r.jsonl")):
        with pytest.raises(ConfigError, match=words):
            Agent(provider, tools=[tool])


@pytest.mark.parametrize(
    "options",
    [
        {"allowed_domains": "a.example"},
        {"allowed_domains": []},
        {"blocked_domains": ["https://a.example"]},
        {"allowed_domains": ["a.example"], "blocked_domains": ["b.example"]},
        {"max_uses": 0},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        WebSearch(**options)


def test_the_class_in_place_of_an_instance_is_refused():
    with pytest.raises(ConfigError, match=r"WebSearch\(\)"):
        Agent(FakeProvider(), tools=[WebSearch])


async def test_one_runs_model_and_tools_are_checked_too():
    with pytest.raises(ConfigError, match="no such tools"):
        await Agent(FakeProvider(), tools=[ONLY]).send("Hi", model=Plain())
    with pytest.raises(ConfigError, match="no such tools"):
        await Agent(Plain()).send("Hi", tools=[ONLY])


async def test_a_fallback_without_the_tool_answers_and_says_so():
    failing = FakeProvider([ProviderError("Busy.", "overloaded")])
    async with serving(CHAT, "Hello") as (provider, server):
        agent = Agent(failing, tools=[ONLY], middleware=[Fallback(provider)])
        async with agent.run("Hi") as run:
            told = [repr(it) async for it in run if it.type == "diagnostic"]
    assert any("web_search is not sent" in it for it in told)
    assert "tools" not in server.requests[0].body


async def test_a_prefix_leaves_the_vendors_name():
    async with serving(ANTHROPIC, "Hello") as (provider, server):
        await Agent(provider, system="s", tools=[PrefixedTools([WebSearch()], "web")]).send("Hi")
    assert server.requests[0].body["tools"] == [SEARCH]


async def test_a_call_that_comes_back_gets_an_error():
    model = FakeProvider([call("web_search"), "Sorry."])
    [result] = (await Agent(model, tools=[ONLY]).send("Hi")).messages[2].parts
    assert result.is_error
    assert "only at the model's vendor" in result.text


async def test_a_replay_notices_other_options(tmp_path):
    path = tmp_path / "r.jsonl"
    await Agent(RecordingProvider(FakeProvider(["Hello"]), path), tools=[ONLY]).send("Hi")
    assert (await Agent(ReplayProvider(path), tools=[ONLY]).send("Hi")).output == "Hello"
    with pytest.raises(ReplayError, match="allowed_domains"):
        await Agent(ReplayProvider(path), tools=[NOT]).send("Hi")

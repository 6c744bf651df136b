import json
import subprocess
import sys
from pathlib import Path

import pytest

from lite_agent import Agent, ConfigError, ProviderError, Usage
from lite_agent.middleware import Budget, Compaction, Fallback, Guardrail, Price
from lite_agent.strategies import MemoryCheckpointer, Summarise, resolve_model
from lite_agent.strategies.prices import list_price
from lite_agent.testing import FakeProvider, RecordingProvider, call
from tests.support import add

OPENAI, ANTHROPIC = "https://api.openai.com/v1", "https://api.anthropic.com"
ROUTER = "https://openrouter.ai/api/v1"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com"
SONNET = "claude-sonnet-4-5-20250929"
USED = Usage(100_000, 10_000)
GPT, MINI, CLAUDE = 0.35, 0.021, 0.45  # what that costs


def at(url, model, *script, usage=USED):
    """A fake that claims an address. Nothing is sent there."""
    provider = FakeProvider(script or ["Done."], model=model, usage=usage)
    provider.base_url = url
    return provider


@pytest.mark.parametrize(
    ("url", "model", "cost"),
    [
        (OPENAI, "gpt-4o", GPT),
        (OPENAI, "gpt-4o-2024-08-06", GPT),
        (OPENAI, "gpt-4o-2024-05-13", 0.65),
        (ANTHROPIC, SONNET, CLAUDE),
        (ROUTER, "anthropic/claude-sonnet-4.5", CLAUDE),
        (ROUTER, "meta-llama/llama-3.3-70b-instruct:free", 0),
        (BEDROCK, f"global.anthropic.{SONNET}-v1:0", CLAUDE),
        (BEDROCK, f"us.anthropic.{SONNET}-v1:0", CLAUDE * 1.1),
        ("https://us-east5-aiplatform.googleapis.com/v1/", "claude-sonnet-4-5@20250929", CLAUDE),
        (ROUTER, "openrouter/auto", None),
        (ROUTER, "google/lyria-3-pro-preview", None),  # listed, with no price
        (OPENAI, "no-such-model", None),
        (OPENAI, SONNET, None),
        ("http://localhost:11434/v1", "gpt-4o", None),
        ("https://gateway.example/v1", "gpt-4o", None),
        (None, "gpt-4o", None),
    ],
)
async def test_the_price_is_that_of_the_service_that_was_called(url, model, cost):
    assert (await Agent(at(url, model)).send("Hi")).cost == pytest.approx(cost)


def test_the_shipped_providers_tell_their_service(monkeypatch, tmp_path):
    for vendor in ("OPENAI", "ANTHROPIC", "OPENROUTER"):
        monkeypatch.setenv(f"{vendor}_API_KEY", "unused")
        monkeypatch.delenv(f"{vendor}_BASE_URL", raising=False)
    claude = resolve_model(f"anthropic:{SONNET}")
    for provider, service in [
        (resolve_model("openai:gpt-4o"), "openai"),
        (resolve_model("openrouter:openai/gpt-4o"), "openrouter"),
        (claude.with_context_edits(1000), "anthropic"),
        (RecordingProvider(claude, tmp_path / "calls.jsonl"), "anthropic"),
    ]:
        assert list_price(provider.model, provider).service == service
    assert list_price("gpt-4o", resolve_model("ollama:gpt-4o")) is None


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        (Usage(100_000, 0, cached_tokens=60_000, cache_write_tokens=20_000), 0.153),
        (Usage(5, 0, cached_tokens=10_000), 0.003),
        (Usage(200_000, 0), 0.6),
        (Usage(300_000, 0), 1.8),
    ],
)
async def test_each_call_gets_its_own_rates(usage, cost):
    model = at(ANTHROPIC, SONNET, *[call("add", a=1, b=2)] * 2, "3", usage=usage)
    assert (await Agent(model, tools=[add]).send("Hi")).cost == pytest.approx(3 * cost)


async def test_averages_that_are_not_whole_are_priced():
    for calls in range(1, 40):
        usage = Usage(1000 / calls, 0, 301 / calls, 699 / calls)
        cost = list_price(SONNET, at(ANTHROPIC, SONNET)).of(usage) * calls
        assert cost == pytest.approx((301 * 0.3 + 699 * 3.75) / 1e6)


async def test_own_prices_come_first_and_unreported_tokens_are_unknown():
    own = Agent(at(OPENAI, "gpt-4o"), prices={"gpt-4o": Price(10, 0)})
    assert (await own.send("Hi")).cost == pytest.approx(1)
    assert (await Agent(at(OPENAI, "gpt-4o", usage=Usage())).send("Hi")).cost is None


async def test_every_model_of_a_run_counts():
    helper = Agent(at(OPENAI, "gpt-4o-mini")).as_tool("ask", "Ask.")
    billing = Agent(at(ANTHROPIC, SONNET, call("ask", prompt="Go"), "Ok"), name="b", tools=[helper])
    judge = Agent(at(ROUTER, "openai/gpt-4o", call("final_answer", action="pass")))
    spare = at(OPENAI, "gpt-4o", call("transfer_to_b"))
    down = at(OPENAI, "gpt-4.1", ProviderError("Out of credit.", "quota"))
    layers = [Guardrail(prompt=judge), Fallback(spare), Budget(cost=5)]
    result = await Agent(down, handoffs=[billing], middleware=layers).send("Hi")
    assert result.usage_by_model.keys() == {"gpt-4o", "gpt-4o-mini", SONNET, "openai/gpt-4o"}
    assert result.cost == pytest.approx(2 * GPT + MINI + 2 * CLAUDE)


async def test_summaries_count():
    def page() -> str:
        return "word " * 200

    writer = at(OPENAI, "gpt-4o-mini", *["SUMMARY"] * 30)
    model = FakeProvider([*[call("page")] * 12, "Done."], usage=Usage())
    layers = [Compaction(Summarise(writer), window=2000)]
    agent = Agent(model, tools=[page], middleware=layers, prices={"fake": Price(0, 0)})
    result = await agent.send("Read.")
    assert writer.requests and result.cost == pytest.approx(MINI * len(writer.requests))


async def test_a_budget_needs_no_table_and_prices_each_call_by_its_size():
    model = at(ANTHROPIC, SONNET, *[call("add", a=1, b=2)] * 9)
    result = await Agent(model, tools=[add], middleware=[Budget(cost=2)]).send("Hi")
    assert (result.stop_reason, len(model.requests)) == ("budget", 5)


async def test_a_budget_refuses_a_local_fallback_with_a_hosted_models_name():
    spare = at("http://localhost:8080/v1", "gpt-4o")
    down = at(OPENAI, "gpt-4o", ProviderError("Out of credit.", "quota"))
    with pytest.raises(ConfigError, match="no price for 'gpt-4o'"):
        await Agent(down, middleware=[Fallback(spare), Budget(cost=1)]).send("Hi")
    assert not spare.requests


@pytest.mark.parametrize("limit", [{"cost": 1.3}, {"tokens": 500_000}, {"model_calls": 5}])
async def test_a_budget_spans_a_session_whose_subagents_are_gone(limit):
    store = MemoryCheckpointer()

    async def send(model, session_id="s", **options):
        layers = [Budget(**limit, session=True)]
        agent = Agent(model, middleware=layers, checkpointer=store, **options)
        return (await agent.send("Hi", session_id=session_id)).stop_reason

    tools = [
        Agent(at(OPENAI, "gpt-4o")).as_tool("one", "Ask."),
        Agent(at(None, "mine"), prices={"mine": Price(1, 2)}).as_tool("two", "Ask."),
    ]
    script = [[call("one", prompt="Go")], [call("two", prompt="Go")]]
    first = at(OPENAI, "gpt-4o-mini", script[0] + script[1], "Ok")
    assert await send(first, tools=tools) == "stop"  # 0.512
    assert await send(at(ANTHROPIC, SONNET, usage=Usage(100_000, 40_000))) == "stop"  # 0.9 more
    assert await send(at(ANTHROPIC, SONNET)) == "budget"
    assert await send(at(ANTHROPIC, SONNET), "other") == "stop"


async def test_noted_prices_of_version_1_are_read():
    notes = json.loads((Path(__file__).parents[1] / "golden/budget-price-v1.json").read_text())

    class Earlier:
        def before_agent(self, ctx):
            for note in notes:
                ctx.append("budget.price", note)
                ctx.spend(note["model"], USED)

    for limit, reason in [(0.46, "budget"), (0.48, "stop")]:
        layers = [Earlier(), Budget(cost=limit, session=True)]
        result = await Agent(at(ANTHROPIC, SONNET), middleware=layers).send("Hi")
        assert result.stop_reason == reason


async def test_a_session_whose_cost_is_unknown_is_an_error():
    store = MemoryCheckpointer()
    await Agent(FakeProvider(["Hi"]), checkpointer=store).send("Hi", session_id="s")
    agent = Agent(
        at(OPENAI, "gpt-4o"), middleware=[Budget(cost=1, session=True)], checkpointer=store
    )
    with pytest.raises(ConfigError, match="session's cost"):
        await agent.send("Hi", session_id="s")


def test_prices_are_imported_on_first_use():
    program = """
import sys
from lite_agent import Agent
from lite_agent.middleware import Budget
from lite_agent.testing import FakeProvider
model = FakeProvider(["Hi"], model="gpt-4o")
model.base_url = "https://api.openai.com/v1"
result = Agent(model, middleware=[Budget(tokens=99)]).send_sync("Hi")
assert "genai_prices" not in sys.modules
assert result.cost and "genai_prices" in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)

import pytest

from lite_agent import Agent, ConfigError, Usage
from lite_agent.middleware import Budget, Compaction, Price
from lite_agent.strategies import Summarise
from lite_agent.testing import FakeProvider, call
from tests.support import assert_valid, hang, recorder, results, scripted
from tests.windowed import Windowed, fetch, fetching


@pytest.mark.parametrize(
    ("budget", "model_calls", "tool_calls"),
    [
        (Budget(tokens=31), 3, 3),
        (Budget(model_calls=2), 2, 2),
        (Budget(model_calls=0), 0, 0),
        (Budget(tool_calls=2), 3, 2),
        (Budget(cost=40, prices={"fake": Price(1e6, 2e6)}), 2, 2),
    ],
)
async def test_a_limit_ends_each_run_as_budget(budget, model_calls, tool_calls):
    effect, effects = recorder()
    agent = scripted(*[call("effect")] * 9, tools=[effect], middleware=[budget])
    for runs in (1, 2):
        result = await agent.send("Go", session_id="s")
        assert (result.stop_reason, result.usage.model_calls) == ("budget", model_calls)
        assert len(effects) == tool_calls * runs


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("order", [1, -1], ids=["outside", "inside"])
async def test_neither_a_summary_nor_the_call_after_it_starts_past_a_limit(anyio_backend, order):
    summaries = set()
    for limit in range(4, 8):
        model = Windowed(fetching(9, size=1500), 4000)
        layers = [Budget(model_calls=limit), Compaction(Summarise(), window=4000, trigger=0.5)][
            ::order
        ]
        result = await Agent(model, tools=[fetch], middleware=layers).send("Fetch.")
        assert (result.stop_reason, result.usage.model_calls) == ("budget", limit)
        summaries.add(len(model.summaries))
    assert summaries == {0, 1}  # so the limit fell on each side of a summary


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (Budget, "at least one limit"),
        (lambda: Budget(tokens="5000"), "tokens="),
        (lambda: Budget(seconds=-1), "seconds="),
        (lambda: Budget(cost=1, prices={"fake": (3, 15)}), "to a Price"),
        (lambda: Budget(cost=1, prices=Price(3, 15)), "to a Price"),
        (lambda: Price("3", 15), "input="),
        (lambda: Price(3, float("nan")), "output="),  # no sum would ever reach the limit
        (lambda: Price(3, 15, cached=-1), "cached="),
    ],
)
def test_bad_options_are_refused(build, cause):
    with pytest.raises(ConfigError, match=cause):
        build()


async def test_an_answer_that_crosses_a_limit_is_still_an_answer():
    assert (await scripted("ok", middleware=[Budget(tokens=1)]).send("Go")).stop_reason == "stop"


async def test_time_cancels_what_is_running_and_leaves_a_valid_session():
    agent = scripted(call("hang"), tools=[hang], middleware=[Budget(seconds=0.3)])
    result = await agent.send("Go", session_id="s")
    assert result.stop_reason == "budget" and results(result.messages)[0].is_error
    later = scripted("ok", checkpointer=agent.checkpointer)
    await later.send("Next", session_id="s")
    assert_valid(later.model.requests[0])


def test_cached_tokens_have_their_own_prices():
    usage = Usage(1_000_000, 100_000, cached_tokens=600_000, cache_write_tokens=200_000)
    assert Price(3, 15, cached=0.3, cache_write=3.75).of(usage) == pytest.approx(3.03)
    assert Price(3, 15).of(usage) == pytest.approx(4.5)


async def test_a_model_without_a_price_is_not_called():
    agent = scripted("ok", middleware=[Budget(cost=1)])
    with pytest.raises(ConfigError, match="no price for 'fake'"):
        await agent.send("Go")
    assert agent.model.requests == []


def page() -> str:
    return "word " * 800  # 1,000 tokens


@pytest.mark.parametrize("usage", [Usage(), Usage(output_tokens=5)])
@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize(
    "budget", [Budget(tokens=9000), Budget(cost=9000, prices={"fake": Price(1e6, 1e6)})]
)
async def test_tokens_that_a_server_does_not_report_are_estimated(budget, depth, usage):
    model = reader = FakeProvider([call("page")] * 20, usage=usage)
    tools = [page]
    for _ in range(depth):
        tools = [Agent(model, tools=tools).as_tool("child", "Reads.")]
        model = FakeProvider([call("child", prompt="Read.")], usage=usage)
    result = await Agent(model, tools=tools, middleware=[budget]).send("Read.")
    assert (result.stop_reason, len(reader.requests)) == ("budget", 5)  # 0, 1,000, ... 4,000


@pytest.mark.parametrize(
    "options",
    [{"system": "word " * 800}, {"script": [["word " * 800, call("effect")]] * 9}],
    ids=["system prompt", "reply"],
)
async def test_the_estimate_covers_more_than_results(options):
    model = FakeProvider(options.get("script", [call("effect")] * 9), usage=Usage())
    layers, system = [Budget(tokens=1000)], options.get("system", "")
    agent = Agent(model, system=system, tools=[recorder()[0]], middleware=layers)
    result = await agent.send("Go")
    assert (result.stop_reason, len(model.requests)) == ("budget", 1)


@pytest.mark.parametrize("in_subagent", [False, True])
async def test_a_summary_whose_usage_is_not_reported_counts(in_subagent):
    writer = FakeProvider(["SUMMARY"] * 9, model="writer", usage=Usage())
    budget = Budget(cost=500, prices={"fake": Price(0, 0), "writer": Price(1e6, 1e6)})
    model = FakeProvider([*fetching(40), "Done."], usage=Usage())
    tools, layers = [fetch], [Compaction(Summarise(writer), window=2000)]
    if in_subagent:
        tools, layers = [Agent(model, tools=tools, middleware=layers).as_tool("child", "Does.")], []
        model = FakeProvider([call("child", prompt="Fetch."), "Done."])
    result = await Agent(model, tools=tools, middleware=[budget, *layers]).send("Fetch.")
    assert (result.stop_reason, len(writer.requests)) == ("budget", 2)  # one summary's pages

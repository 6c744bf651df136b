import pytest

from lite_agent import ConfigError, Usage
from lite_agent.middleware import Budget, Price
from lite_agent.testing import call
from tests.support import assert_valid, hang, recorder, results, scripted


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

import pytest

from lite_agent import ConfigError, ProviderError
from lite_agent.middleware import Fallback, Retry, retry
from lite_agent.testing import FakeProvider, call
from tests.support import of_type, recorder, scripted, texts, watch

DOWN = ProviderError("overloaded", "overloaded", status=529)


@pytest.fixture
def waits(monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(retry.anyio, "sleep", sleep)
    return waits


async def test_delays_double_with_jitter_up_to_a_cap_and_attempts_are_bounded(waits):
    agent = scripted(*[DOWN] * 9, middleware=[Retry(6, base_delay=1, max_delay=5)])
    with pytest.raises(ProviderError):
        await agent.send("Go")
    assert len(agent.model.requests) == 6
    for wait, ceiling in zip(waits, [1, 2, 4, 5, 5], strict=True):
        assert ceiling / 2 <= wait < ceiling


async def test_retry_after_is_honoured_up_to_the_cap(waits):
    soon, late = (ProviderError("slow down", "rate_limit", retry_after=s) for s in (20, 3600))
    with pytest.raises(ProviderError) as caught:
        await scripted(soon, late, "ok", middleware=[Retry()]).send("Go")
    assert caught.value is late
    assert len(waits) == 1 and 20 <= waits[0] <= 21


@pytest.mark.parametrize("kind", ["auth", "quota", "context_overflow", "bad_request"])
async def test_what_would_fail_again_is_not_retried(kind, waits):
    with pytest.raises(ProviderError):
        await scripted(ProviderError("no", kind), "ok", middleware=[Retry()]).send("Go")
    assert waits == []


async def test_a_retry_in_mid_stream_is_announced_and_doubles_no_text_and_no_effect(waits):
    effect, effects = recorder()
    cut = ["It is", call("effect"), ProviderError("cut", "cut_stream")]
    agent = scripted(call("effect"), cut, "It is done", tools=[effect], middleware=[Retry()])
    result, events = await watch(agent, "Go")
    assert (texts(result.messages), effects) == (["Go", "", "did 0", "It is done"], [0])
    assert [event.attempt for event in of_type(events, "model_call_start")] == [1, 1, 2]


async def test_a_fallback_follows_the_retries_and_lasts_one_turn(waits):
    effect, effects = recorder()
    spare = FakeProvider([DOWN, call("effect")], model="spare")
    agent = scripted(DOWN, DOWN, "ok", tools=[effect], middleware=[Fallback(spare), Retry(2)])
    result, events = await watch(agent, "Go")
    assert (result.text, effects) == ("ok", [0])
    asked = [event.model for event in of_type(events, "model_call_start")]
    assert asked == ["fake", "fake", "spare", "spare", "fake"]


async def test_a_bad_request_is_not_passed_to_the_fallback():
    spare = FakeProvider(["ok"])
    with pytest.raises(ProviderError):
        await scripted(ProviderError("bad"), middleware=[Fallback(spare)]).send("Go")
    assert spare.requests == []


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Retry("3"), "attempts="),
        (lambda: Retry(2.5), "attempts="),
        (lambda: Retry(max_delay=None), "max_delay="),
        (lambda: Fallback(FakeProvider(), on="quota"), "a list of kinds.*not 'quota'"),
        (lambda: Fallback(FakeProvider(), on=[429, "limit"]), "a list of kinds"),
    ],
)
def test_bad_options_are_refused(build, cause):
    with pytest.raises(ConfigError, match=cause):
        build()

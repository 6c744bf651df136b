import json
from pathlib import Path

import pytest

from lite_agent import Agent, ProviderError, ToolContext
from lite_agent.codecs import JSONCodec, ReActCodec, TaggedCodec
from lite_agent.middleware import ContextEngine, Retry, pin, unpin
from lite_agent.strategies import (
    AnthropicProvider,
    MemoryCheckpointer,
    OpenAIProvider,
    OpenAIResponsesProvider,
    SQLiteCheckpointer,
)
from lite_agent.strategies.compactors import tokens
from lite_agent.testing import FakeProvider, RawReply, ScriptedServer, call
from tests.middleware.test_compaction import agent_on, read_back
from tests.strategies.providers.validity import encoded
from tests.support import of_type, results, texts, watch
from tests.windowed import Windowed, WindowedServer, extending, fetch, fetching

PROVIDERS = [OpenAIProvider, AnthropicProvider, OpenAIResponsesProvider]
FINAL = '{"type": "final", "text": "Done."}'
GOLDEN = Path(__file__).parent.parent / "golden" / "context-v1.jsonl"


@pytest.fixture
def anyio_backend():
    return "asyncio"


def remember(ctx: ToolContext, fact: str, key: str | None = None) -> None:
    pin(ctx, fact, key)


@pytest.mark.parametrize(
    ("kind", "turns"),
    [
        *((kind, 75) for kind in PROVIDERS),
        pytest.param(OpenAIProvider, 5000, marks=pytest.mark.slow),
    ],
)
async def test_a_long_run_in_a_window_of_8000_tokens(kind, turns):
    script = fetching(turns - 1, size=200)
    script[1], script[turns // 2] = (call("remember", fact=it) for it in ("FACT-A", "FACT-B"))
    script[turns // 3] = call("fetch", n=0, size=100_000)
    with WindowedServer([*script, "Done."], 8000) as server:
        model = kind("small", base_url=server.url, api_key="none")
        layers = [Retry(), ContextEngine(window=8000)]
        async with Agent(
            model, tools=[fetch, remember], middleware=layers, max_turns=turns
        ) as agent:
            result = await agent.send("THE-TASK")
    assert (result.text, server.overflows, server.refusals) == ("Done.", 0, [])
    assert all(it in server.sent[-1] for it in ("THE-TASK", "FACT-A", "FACT-B", "read_spilled"))
    extended = extending(server.sent)  # a summary's request counts against it
    assert 0.9 <= sum(extended) / len(extended) < 1
    assert result.usage.model_calls == len(server.sent)


@pytest.mark.parametrize("kind", PROVIDERS)
async def test_requests_extend_each_other_across_a_restart(kind, tmp_path):
    script = [call("remember", fact="FACT"), *fetching(1, size=50_000), *fetching(12), "Done."]
    with WindowedServer([*script, *fetching(1), "Done."], 3000) as server:
        for prompt in ("Fetch.", "One more."):
            model = kind("small", base_url=server.url, api_key="none")
            options = {
                "tools": [fetch, remember],
                "checkpointer": SQLiteCheckpointer(tmp_path / "s"),
            }
            async with agent_on(model, ContextEngine(window=3000), **options) as agent:
                _, events = await watch(agent, prompt, session_id="s")
    assert not of_type(events, "compaction")
    assert "cleared" in server.sent[-1] or "left out" in server.sent[-1]
    assert extending(server.sent)[-2:] == [True, True]


@pytest.mark.parametrize(
    "overflow",
    [
        RawReply(b"<html>Request Entity Too Large</html>", 413),
        RawReply(b'{"error": {"message": "context length exceeded"}}', 500),
        RawReply(b'{"error": {"message": "The prompt is too long."}}', 503),
        RawReply(b'data: {"error": {"code": "context_length_exceeded"}}\n\n'),
    ],
)
async def test_an_overflow_under_any_status_is_compacted_and_not_retried_unchanged(overflow):
    with ScriptedServer([*fetching(6), overflow, "Done."]) as server:
        model = OpenAIProvider("small", base_url=server.url, api_key="none")
        engine = ContextEngine(summariser=Windowed([]))
        async with agent_on(model, engine, Retry()) as agent:
            assert (await agent.send("Fetch.")).text == "Done."
    refused, accepted = (len(str(it.body)) for it in server.requests[-2:])
    assert accepted < refused * 0.8


@pytest.mark.parametrize("status", [413, 429])
async def test_a_request_above_a_minutes_tokens_is_compacted_to_fit(status):
    class Limited(WindowedServer):
        def answer(self, request):
            item = super().answer(request)
            if not isinstance(item, ProviderError):
                return item
            words = "Request too large for m on tokens per min (TPM): Limit 3000, Requested 3294"
            return RawReply(json.dumps({"error": {"message": words}}).encode(), status)

    with Limited([*fetching(30), "Done."], 3000) as server:
        model = OpenAIProvider("small", base_url=server.url, api_key="none")
        async with agent_on(model, ContextEngine(window=128_000), Retry()) as agent:
            assert (await agent.send("Fetch.")).text == "Done."
    assert server.overflows == 1


async def test_no_summary_is_asked_for_in_a_room_too_small_for_one():
    overflow = ProviderError("too long: 213462 tokens > 200000 maximum", "context_overflow")
    model = FakeProvider([*fetching(5), overflow, "Done."])
    assert (await agent_on(model, ContextEngine()).send("Fetch.")).text == "Done."
    assert len(model.requests) == 7


async def test_turns_are_spilled_in_a_room_too_small_for_a_summary():
    summariser = FakeProvider()
    model = Windowed([*fetching(30), "Done."], 1000)
    agent = agent_on(model, ContextEngine(window=1000, summariser=summariser))
    result = await agent.send("Fetch.")
    assert (result.text, model.refused, summariser.requests) == ("Done.", [], [])
    assert any("Turns that it lacks are in read_spilled" in it for it in texts(result.messages))


@pytest.mark.parametrize(
    "useless",
    ["", ["Next one.", call("fetch", n=0)], ProviderError("No."), "Next one." * 9000],
    ids=["empty", "a call", "an error", "endless"],
)
async def test_a_useless_summary_leaves_the_run_able_to_finish(useless):
    engine = ContextEngine(window=2000, summariser=FakeProvider([useless] * 99))
    model = Windowed([*fetching(40), "Done."])
    result = await agent_on(model, engine).send("Fetch.")
    assert (result.text, model.refused) == ("Done.", [])
    assert not any(it.endswith("\nNext one.") for it in texts(result.messages))


@pytest.mark.parametrize(("size", "share"), [(600, 0.9), (5000, 0.75), (60_000, 0.9)])
async def test_the_share_of_requests_that_extend_the_last(size, share):
    model = Windowed([*fetching(100, size=size), "Done."], 8000)
    await agent_on(model, ContextEngine(window=8000)).send("Fetch.")
    extended = extending([encoded("openai-chat", it) for it in model.requests])
    assert sum(extended) / len(extended) >= share


async def test_a_limit_on_tokens_a_minute_compacts_nothing():
    limited = ProviderError("Request too large: 30000 tokens per min.", "rate_limit")
    model = Windowed([*fetching(6), limited, "Done."])
    _, events = await watch(agent_on(model, Retry(base_delay=0), ContextEngine()), "Fetch.")
    assert not of_type(events, "compaction")


@pytest.mark.parametrize(
    ("codec", "form", "answer"),
    [
        (
            JSONCodec(),
            '{"type": "tool_calls", "calls": [{"name": "fetch", "arguments": %s}]}',
            FINAL,
        ),
        (ReActCodec(), "Action: fetch\nAction Input: %s", "Final Answer: Done."),
        (TaggedCodec(), '<tool_call>{"name": "fetch", "arguments": %s}</tool_call>', "Done."),
    ],
)
async def test_under_a_prompt_codec(codec, form, answer):
    script = [form % json.dumps({"n": n, "size": 400 if n else 50_000}) for n in range(40)]
    model = Windowed([*script, answer], 3000)
    result = await agent_on(model, ContextEngine(window=3000), codec=codec).send("Fetch.")
    assert (result.text, model.refused) == ("Done.", [])
    assert (model.requests[-1].tools, "read_spilled" in model.requests[-1].system) == ((), True)
    extended = extending([encoded("openai-chat", it) for it in model.requests])
    assert 0.8 < sum(extended) / len(extended) < 0.97


async def test_pins_outlast_compactions_and_restarts_and_can_change():
    store = MemoryCheckpointer()
    pins = [call("remember", fact="Port 80.", key="port"), call("remember", fact="Be kind.")]
    model = Windowed([*pins, *fetching(20), "Done.", *fetching(25), "Done."])

    def restarted():
        return agent_on(
            model, ContextEngine(window=2000), tools=[fetch, remember], checkpointer=store
        )

    await restarted().send("Fetch.", session_id="s")
    assert model.requests[-1].messages[0].text.endswith("- port: Port 80.\n- Be kind.")
    await restarted().visit("s", lambda ctx: pin(ctx, "Port 443.", "port"))
    await restarted().visit("s", lambda ctx: unpin(ctx, "Be kind."))
    told = len(model.requests)
    await restarted().send("More.", session_id="s")
    assert model.requests[told].messages[-1].text.endswith("443.\n- Be kind.: (no longer pinned)")
    last = "\n".join(texts(model.requests[-1].messages))
    assert (last.count("Port 443."), "Port 80" in last, "kind" in last) == (1, False, False)
    assert {"Fetch.", "More."} <= set(texts(model.requests[-1].messages))


async def test_pins_go_along_with_a_history():
    model = Windowed([call("remember", fact="FACT"), "Done.", *fetching(30), "Done."])
    agent = Agent(model, tools=[fetch, remember], middleware=[ContextEngine(window=2000)])
    await agent.send("More.", history=(await agent.send("Remember.")).messages)
    assert model.requests[-1].messages[0].text.endswith("FACT")


async def test_the_planner_keeps_and_the_archive_gets_the_rest():
    archived = []

    async def planner(ctx, history):
        return [at for at, it in enumerate(history) if it.text.startswith("record 2 ")]

    engine = ContextEngine(window=2000, planner=planner, archive=lambda _, it: archived.extend(it))
    result = await agent_on(Windowed([*fetching(60), "Done."]), engine).send("Fetch.")
    kept, gone = (
        {int(it.text.split()[1]) for it in results(messages) if it.text.startswith("record")}
        for messages in (result.messages, archived)
    )
    assert 2 in kept
    assert (kept | gone, kept & gone) == (set(range(60)), set())


async def test_failing_hooks_are_diagnostics():
    engine = ContextEngine(window=2000, planner=lambda *_: [10**6], archive=lambda *_: 1 / 0)
    result, events = await watch(agent_on(Windowed([*fetching(15), "Done."]), engine), "Fetch.")
    assert result.text == "Done."
    assert {it.code for it in of_type(events, "diagnostic")} == {"planner_failed", "archive_failed"}


async def test_estimates_follow_reported_usage_also_in_the_next_run():
    model = Windowed([*fetching(40), "Done.", "Fine."], 6000, bytes_a_token=2)
    agent = agent_on(model, ContextEngine(window=6000))
    _, first = await watch(agent, "Fetch.", session_id="s")
    _, second = await watch(agent, "And?", session_id="s")
    statuses = of_type([*first, *second], "context_status")
    assert not model.refused
    assert {it.window for it in statuses} == {6000}
    for status, request in list(zip(statuses, model.requests, strict=True))[-8:]:
        assert status.tokens == pytest.approx(model.tokens(request), rel=0.25)


class Able(Windowed):
    counts = 0

    async def context_window(self):
        return self.window

    async def count_tokens(self, request, /):
        self.counts += 1
        return self.tokens(request)


async def test_a_count_catches_what_the_estimate_misses_and_is_rare():
    script = [*fetching(30, size=10), "Done."]
    model = Able(["Read.", *script], 8000, bytes_a_token=1)
    agent = agent_on(model, ContextEngine())
    with pytest.raises(ProviderError, match="window of 8,000"):
        await agent.send("word " * 2400, session_id="s")
    await agent.send("Hello.", session_id="s")
    await agent.send("Fetch.", session_id="s")
    assert not model.refused
    assert model.counts < 6


@pytest.mark.parametrize("outcome", [OSError("down"), "many", -1])
async def test_failing_abilities_leave_the_estimates(outcome):
    class Unable(Windowed):
        async def context_window(self, *request):
            if isinstance(outcome, Exception):
                raise outcome
            return outcome

        count_tokens = context_window

    result, events = await watch(agent_on(Unable([*fetching(40), "Done."]), ContextEngine()), "Go.")
    assert result.text == "Done."
    assert [it.code for it in of_type(events, "diagnostic")] == ["ability_failed"] * 2


@pytest.mark.parametrize(
    ("error", "words"),
    [(ProviderError("Not Found"), "Not Found"), (TimeoutError(), "TimeoutError")],
)
async def test_a_window_that_is_not_told_is_reported_in_plain_words(error, words):
    class Silent(Windowed):
        async def context_window(self):
            raise error

    _, events = await watch(agent_on(Silent(["Hi."]), ContextEngine()), "Go.")
    [told] = of_type(events, "diagnostic")
    assert told.message.endswith(f"(pass window= to state it): {words}")


async def test_each_message_is_estimated_once(monkeypatch):
    seen, estimate = [], tokens.message_tokens
    monkeypatch.setattr(tokens, "message_tokens", lambda it: seen.append(it) or estimate(it))
    await agent_on(Windowed([*fetching(50), "Done."], 10**6), ContextEngine(window=10**6)).send(
        "Go"
    )
    assert len(seen) == 101 + 1  # and the one with which the codec's share is measured


async def test_a_session_of_format_1_keeps_its_pins_spills_and_window():
    model = Windowed([read_back, *fetching(20), "Done."])
    agent = agent_on(model, ContextEngine())
    session_id = await agent.sessions.import_(GOLDEN.read_bytes())
    _, events = await watch(agent, "Read it.", session_id=session_id)
    assert "of 9000" in of_type(events, "tool_result")[0].result.text
    assert (of_type(events, "context_status")[0].window, model.refused) == (2000, [])
    assert "\n".join(texts(model.requests[-1].messages)).count("FACT") == 1

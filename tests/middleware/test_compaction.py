import re
from dataclasses import replace
from itertools import pairwise, permutations

import pytest

from lite_agent import (
    Agent,
    ConfigError,
    ProviderError,
    SessionNotFoundError,
    ToolContext,
    UserMessage,
)
from lite_agent.core import Splice
from lite_agent.middleware import Compaction, ContextEngine, Fallback, Permission, Retry, pin
from lite_agent.middleware.context.overflow import stated
from lite_agent.strategies import BlankOldResults, MemoryCheckpointer, Policy, SpillLargeResults
from lite_agent.testing import FakeProvider, call
from tests.strategies.providers.validity import accepted
from tests.support import Ask, assert_valid, of_type, replayed, results, scripted, texts, watch
from tests.windowed import Windowed, fetch, fetching

SILENT = "Your input exceeds the context window of this model."


@pytest.fixture
def anyio_backend():
    return "asyncio"


def agent_on(model, *middleware, **options):
    options = {"tools": [fetch], "checkpointer": MemoryCheckpointer(), "max_turns": 500, **options}
    return Agent(model, middleware=middleware, **options)


def read_back(request):
    ref, offset = re.findall(r'ref="(\w+)", offset=(\d+)', " ".join(texts(request.messages)))[0]
    return call("read_spilled", ref=ref, offset=int(offset))


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_one_prompt_and_200_tool_turns(anyio_backend):
    model = Windowed([*fetching(200), "Done."])
    agent = agent_on(model, Compaction(window=2000))
    result, events = await watch(agent, "Fetch them all.", session_id="s")
    assert (result.text, model.refused, model.summaries) == ("Done.", [], [])
    assert 5 < len(of_type(events, "compaction")) < 35
    for request in model.requests[::25]:
        assert_valid(request)
        assert request.messages[0].text == "Fetch them all."
    assert (await replayed(agent, "s")).messages == result.messages


@pytest.mark.parametrize("complaint", [None, SILENT])
@pytest.mark.parametrize("kind", [Compaction, ContextEngine])
async def test_an_unknown_window_is_learnt_from_one_overflow(kind, complaint):
    model = Windowed([*fetching(60), "Done."], complaint=complaint)
    assert (await agent_on(model, kind()).send("Fetch.")).text == "Done."
    assert len(model.refused) == 1


async def test_a_stated_window_is_remembered_by_the_session():
    model, store = Windowed([*fetching(20), "Done."] * 2), MemoryCheckpointer()
    for _ in range(2):
        await agent_on(model, Compaction(), checkpointer=store).send("Fetch.", session_id="s")
    assert len(model.refused) == 1


async def test_a_window_that_was_given_too_large_is_corrected():
    model = Windowed([*fetching(60), "Done."])
    await agent_on(model, Compaction(window=100_000)).send("Fetch.")
    assert len(model.refused) == 1


@pytest.mark.parametrize(
    ("message", "numbers"),
    [
        ("prompt is too long: 213462 tokens > 200000 maximum", (200_000, 213_462)),
        ("maximum context length is 128,000 tokens. Yours resulted in 130000", (128_000, 130_000)),
        ("token count (1196) exceeds the maximum number of tokens allowed (1048)", (1048, 1196)),
        ("request (3021 tokens) exceeds the available context size (2048 tokens)", (2048, 3021)),
        ("length and `max_tokens` exceed context limit: 1900 + 160 > 2000", (2000, None)),
        ("The prompt has 900 tokens, and the window of a/b-7 holds 512.", (512, 900)),
        ("Request exceeds the maximum allowed number of bytes. (status 413)", (None, None)),
        (f"{SILENT} (status 400, context_length_exceeded)", (None, None)),
    ],
)
def test_the_numbers_of_an_overflow(message, numbers):
    assert stated(message) == numbers


@pytest.mark.parametrize("order", list(permutations(range(3))))
async def test_any_order_with_retry_and_fallback(order):
    busy = ProviderError("Busy.", "overloaded")
    script = [item for it in fetching(25) for item in (busy, it)]
    model, spare = Windowed([*script, "Done."]), Windowed([busy] * 99, model="spare")
    layers = [ContextEngine(), Retry(base_delay=0), Fallback(spare)]
    result, events = await watch(agent_on(model, *(layers[it] for it in order)), "Fetch.")
    assert result.text == "Done."
    assert len(model.refused) == 1
    assert len(of_type(events, "compaction")) < 7
    assert model.requests[-1].messages == result.messages[:-1]


async def test_a_smaller_fallback_further_in_keeps_its_window_to_itself():
    busy = ProviderError("Busy.", "overloaded")
    model = Windowed([*fetching(30), busy, busy, *fetching(30), "Done.", "Fine."], 50_000)
    spare = Windowed(fetching(1), model="spare")
    agent = agent_on(model, ContextEngine(), Fallback(spare))
    result, events = await watch(agent, "Fetch.", session_id="s")
    _, later = await watch(agent, "And?", session_id="s")
    assert (result.text, len(spare.requests), model.summaries) == ("Done.", 1, [])
    assert [it.reason for it in of_type([*events, *later], "compaction")] == ["overflow"]
    assert {it.window for it in of_type([*events, *later], "context_status")} == {None}


async def test_a_fallback_with_a_larger_window_gets_the_prompt_that_cannot_fit():
    small, large = Windowed([]), Windowed(["Read."], 50_000, model="large")
    assert (
        await agent_on(small, Fallback(large), Compaction()).send("word " * 9000)
    ).text == "Read."


@pytest.mark.parametrize(("window", "complaint"), [(2000, None), (None, None), (None, SILENT)])
async def test_a_prompt_that_cannot_fit_fails_once_and_costs_no_history(window, complaint):
    model = Windowed([*fetching(8), "Done.", "Fine."], complaint=complaint)
    agent = agent_on(model, ContextEngine(window=window))
    before = (await agent.send("Fetch.", session_id="s")).messages
    with pytest.raises(
        ProviderError, match=r"cannot fit the window.* about 1\d,\d+ tokens"
    ) as caught:
        await agent.send("word " * 9000, session_id="s")
    assert caught.value.kind == "context_overflow"
    assert all(a > b for a, b in pairwise(map(model.tokens, model.refused)))
    assert len(model.refused) <= (0 if window else 2)
    assert (await agent.state("s")).messages == before
    assert (await agent.send("Shorter.", session_id="s")).text == "Fine."


async def test_a_server_that_always_overflows_ends_in_an_error():
    model = Windowed([*fetching(8), "Done."], complaint=SILENT)
    agent = agent_on(model, Compaction())
    await agent.send("Fetch.", session_id="s")
    model.window = 0
    with pytest.raises(ProviderError, match=SILENT):
        await agent.send("Again.", session_id="s")
    assert 1 < len(model.refused) <= 9
    assert all(a > b for a, b in pairwise(map(model.tokens, model.refused)))


@pytest.mark.parametrize("window", [2000, None])
async def test_a_large_result_is_spilled_and_can_be_paged_back_whole(window):
    whole = "".join(f"línea {n}\n" for n in range(1500))

    def dump() -> str:
        return whole

    pages = []

    def next_page(request):
        last = request.messages[-1].text
        if "[Characters" in last:
            page, _, footer = last.rpartition("\n[Characters")
            pages.append(page)
            if "That is the end" in footer:
                return "Done."
        else:
            ref.extend(re.findall(r'ref="(\w+)"', last))
        return call("read_spilled", ref=ref[0], offset=len("".join(pages)))

    ref = []
    model = Windowed([call("dump"), *[next_page] * 99])
    gate = Permission(Policy(allow=["dump"], default="deny"))
    await agent_on(model, gate, Compaction(window=window), tools=[dump]).send("Read it all.")
    assert "".join(pages) == whole
    assert [len(it.tools) for it in model.requests[:3]] == [1, 2, 2]


async def test_spills_survive_a_restart_and_a_fork():
    store = MemoryCheckpointer()
    first = agent_on(Windowed([*fetching(1, size=9000), "Got."]), Compaction(window=2000))
    await first.send("Fetch.", session_id="s")
    reads = [read_back, call("read_spilled", ref="nope"), call("read_spilled", ref="x", offset=-1)]
    second = agent_on(Windowed([*reads, "Read."]), Compaction(window=2000), checkpointer=store)
    await second.sessions.import_(await first.sessions.export("s"))
    result = await second.send("Read it.", session_id=await second.sessions.fork("s"))
    page, unknown, negative = results(result.messages)[1:]
    assert page.text.startswith("x" * 700)
    assert "of 9000" in page.text
    assert (unknown.is_error, unknown.text) == (True, "No text is stored as 'nope'.")
    assert "`offset` takes a whole number" in negative.text


class Shelf(list):
    async def put(self, ctx, text, /):
        self.append(text)
        return str(len(self) - 1)

    async def get(self, ctx, ref, /):
        return self[int(ref)]


async def test_the_store_can_be_replaced():
    shelf, model = Shelf(), Windowed([*fetching(1, size=9000), read_back, "Read."])
    result = await agent_on(model, Compaction(window=2000, store=shelf)).send("Fetch.")
    assert list(map(len, shelf)) == [9000]
    assert "of 9000" in results(result.messages)[1].text


@pytest.mark.parametrize("later_turns", [0, 12], ids=["spilled", "blanked since"])
async def test_a_store_of_ones_own_is_read_after_a_continuation_by_history(later_turns):
    script = [*fetching(1, size=9000), *fetching(later_turns), "Got."]
    model = Windowed([*script, call("read_spilled", ref="0"), "Read."])
    layer = Compaction(SpillLargeResults(), BlankOldResults(), window=2000, store=Shelf())
    agent = agent_on(model, layer, checkpointer=None)
    history = (await agent.send("Fetch.")).messages
    assert ("cleared" in results(history)[0].text) == bool(later_turns)
    result = await agent.send("Read it.", history=history)
    assert "of 9000" in results(result.messages)[-1].text


async def test_a_failing_store_or_compactor_does_not_end_the_run():
    class Broken(Shelf):
        async def put(self, ctx, text, /):
            raise OSError("disk full")

        async def compact(self, ctx, history, budget, /):
            return [Splice(1, 2)]  # a call without its result

    model = Windowed([*fetching(1, size=90_000), "Done."])
    agent = agent_on(model, Compaction(Broken(), window=2000, store=Broken()))
    result, events = await watch(agent, "Fetch.")
    assert (result.text, model.refused) == ("Done.", [])
    assert [it.code for it in of_type(events, "diagnostic")] == ["compactor_failed", "spill_failed"]


async def test_a_reply_too_long_to_keep_is_retold():
    def write(text: str) -> str:
        return "written"

    model = Windowed([call("write", text="word " * 9000), "Done."])
    result = await agent_on(model, Compaction(window=2000), tools=[write]).send("Write.")
    assert (result.text, model.refused) == ("Done.", [])
    assert '{"result of write": "written"}' in model.requests[-1].messages[-1].text


class Adds:
    async def wrap_model_call(self, ctx, request, call_next):
        messages = [UserMessage.of("First."), *request.messages, UserMessage.of("Last.")]
        return await call_next(replace(request, messages=messages))


class Hides:
    async def wrap_model_call(self, ctx, request, call_next):
        hidden = [
            UserMessage.of(it.text.replace("SECRET", "***")) if it.role == "user" else it
            for it in request.messages
        ]
        return await call_next(replace(request, messages=hidden))


async def test_what_an_outer_layer_added_or_hid_stays_so():
    added, hidden = (Windowed([*fetching(30), "Done."]) for _ in range(2))
    await agent_on(added, Adds(), Compaction()).send("Fetch SECRET.")
    await agent_on(hidden, Hides(), Compaction()).send("Fetch SECRET.")
    assert {(it.messages[0].text, it.messages[-1].text) for it in added.requests} == {
        ("First.", "Last.")
    }
    assert {it.messages[0].text for it in hidden.requests} == {"Fetch ***."}
    assert len(added.refused) == len(hidden.refused) == 1


async def test_a_pinned_fact_that_an_outer_layer_hid_is_neither_sent_nor_counted():
    class Pins:
        def before_agent(self, ctx):
            pin(ctx, "The code is SECRET.")

    class Counting(Windowed):
        async def count_tokens(self, request, /):
            counted.append(request)

    model, counted = Counting([*fetching(30), "Done."]), []
    agent = agent_on(model, Pins(), Hides(), Compaction(window=2000))
    await agent.send("Fetch.", session_id="s")
    with pytest.raises(ProviderError, match="cannot fit"):
        await agent.send("word " * 9000, session_id="s")
    for requests in (model.requests, counted):
        assert requests
        assert not any("SECRET" in text for it in requests for text in texts(it.messages))
    assert "The code is ***." in model.requests[-1].messages[0].text


async def test_an_empty_message_of_an_outer_layer_is_left_to_the_kernel():
    class AddsNothing:
        async def wrap_model_call(self, ctx, request, call_next):
            return await call_next(replace(request, messages=[*request.messages, UserMessage(())]))

    model = Windowed([*fetching(15), "Done."])
    result = await agent_on(model, AddsNothing(), Compaction(window=2000)).send("Fetch.")
    assert (result.text, model.refused) == ("Done.", [])


async def test_a_resumed_turn_finds_read_spilled_and_asks_the_provider_nothing():
    class Counting(Windowed):
        questions = 0

        async def context_window(self):
            self.questions += 1
            return self.window

    model = Counting([*fetching(1, size=9000), read_back])
    agent = agent_on(model, Ask("read_spilled"), ContextEngine())
    waiting = await agent.send("Fetch.", session_id="s")

    class NoTurn:
        def before_tool(self, ctx, call):
            ctx.stop()

    layers, fresh = (Ask("read_spilled"), NoTurn(), ContextEngine()), Counting([])
    resumed = agent_on(fresh, *layers, checkpointer=agent.checkpointer)
    _, events = await watch(resumed, session_id="s", decisions={waiting.pending[0].id: True})
    assert "read_spilled" in of_type(events, "tool_result")[0].call.name
    assert "no tool" not in of_type(events, "tool_result")[0].result.text.lower()
    assert (model.questions, fresh.questions) == (1, 0)


async def test_by_hand_on_a_stored_session():
    model = Windowed([*fetching(8), "Done.", "Fine."], 50_000)
    agent = agent_on(model)
    await agent.send("Fetch.", session_id="s")
    result = await agent.compact("Keep the numbers.", session_id="s")
    assert [it[-7:] for it in texts(result.messages)] == ["Fetch.", "SUMMARY", "Done."]
    assert (len(model.requests), result.usage.model_calls) == (9, 1)
    assert "Keep the numbers." in model.summaries[0].messages[0].text
    assert (await replayed(agent, "s")).messages == result.messages
    assert (await agent.compact(session_id="s")).usage.model_calls == 0  # nothing is left to sum up
    assert (await agent.send("And?", session_id="s")).text == "Fine."


async def test_by_hand_a_failure_is_raised_and_changes_nothing():
    model = Windowed([*fetching(8), "Done."], 50_000)
    model.summary = ProviderError("Down.", "overloaded")
    agent = agent_on(model, ContextEngine())
    before = (await agent.send("Fetch.", session_id="s")).messages
    with pytest.raises(ProviderError, match="Down"):
        await agent.compact(session_id="s")
    state = await agent.state("s")
    assert (state.messages, state.running) == (before, False)
    with pytest.raises(SessionNotFoundError):
        await agent.compact(session_id="other")
    with pytest.raises(ConfigError, match="checkpointer"):
        await Agent(model).compact(session_id="s")


async def test_by_hand_while_a_call_waits():
    def deploy() -> str:
        return "deployed"

    model = Windowed([*fetching(8), call("deploy"), "Done."], 50_000)
    agent = agent_on(model, Ask("deploy"), Compaction(), tools=[fetch, deploy])
    waiting = await agent.send("Fetch.", session_id="s")
    compacted = await agent.compact(session_id="s")
    assert compacted.pending == waiting.pending
    assert len(compacted.messages) < 8
    result = await agent.send(session_id="s", decisions={waiting.pending[0].id: True})
    assert texts(result.messages)[-2:] == ["deployed", "Done."]


async def test_by_hand_from_two_tools_at_once():
    layer = Compaction()

    async def tidy(ctx: ToolContext) -> bool:
        return await layer.compact(ctx, "Be brief.")

    script = [*fetching(8), [call("tidy"), call("tidy")], "SUMMARY", "Done."]
    agent = scripted(*script, tools=[fetch, tidy], middleware=[layer])
    result = await agent.send("Fetch.")
    assert sorted(it.text for it in result.messages[-2].parts) == ["false", "true"]
    assert len(result.messages) < 9
    assert_valid(agent.model.requests[-1])


@pytest.mark.parametrize("name", ["gemma-3-4b-it", "Mistral-7B-Instruct"])
async def test_roles_still_alternate_for_the_templates_that_demand_it(name):
    agent = agent_on(Windowed(["word " * 300] * 9), Compaction(window=2000))
    for n in range(9):
        await agent.send(f"Question {n}.", session_id="s")
    request = agent.model.requests[-1]
    assert ("user", "user") in pairwise(it.role for it in request.messages)
    roles = [it["role"] for it in accepted("openai-chat", request, model=name)["messages"]]
    assert all(a != b for a, b in pairwise(roles))


async def test_a_prompt_after_a_failed_turn_extends_the_request_that_failed():
    """This is why adjacent messages of the user are not merged."""
    model = Windowed([ProviderError("Busy.", "overloaded"), "Done."])
    agent = agent_on(model, Compaction())
    with pytest.raises(ProviderError):
        await agent.send("One.", session_id="s")
    await agent.send("Two.", session_id="s")
    failed, later = (accepted("openai-chat", it)["messages"] for it in model.requests)
    assert later == [*failed, {"role": "user", "content": "Two."}]


async def test_without_pressure_the_request_is_untouched():
    model = FakeProvider(["Hi."])
    await Agent(model, middleware=[ContextEngine()]).send("Hello.")
    assert (model.requests[0].tools, texts(model.requests[0].messages)) == ((), ["Hello."])


@pytest.mark.parametrize(
    "build",
    [
        lambda: Compaction(8000),
        lambda: Compaction(window="8000"),
        lambda: Compaction(window=0),
        lambda: Compaction(trigger=0.3),
        lambda: Compaction(store={}),
        lambda: Compaction(store=Shelf),
        lambda: ContextEngine(instructions=["Keep the numbers."]),
        lambda: ContextEngine(planner=[1]),
        lambda: ContextEngine(summariser=object()),
    ],
)
def test_bad_options_are_refused(build):
    with pytest.raises(ConfigError):
        build()

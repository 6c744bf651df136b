import itertools

import anyio
import pytest
from pydantic import BaseModel

from lite_agent import Agent, ConfigError, Handoff
from lite_agent.middleware import Budget
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import FakeProvider, call
from tests.support import Ask, assert_valid, of_type, recorder, results, scripted, texts, watch

TO_BILLING, TO_TRIAGE = call("transfer_to_billing"), call("transfer_to_triage")


class Refund(BaseModel):
    amount: int


class Hooks:
    def __init__(self):
        self.seen = []

    def before_agent(self, ctx):
        self.seen.append("begin")

    def before_model(self, ctx):
        self.seen.append(f"turn of {ctx.agent}")

    def before_tool(self, ctx, call):
        self.seen.append(call.name)

    def after_run(self, ctx):
        self.seen.append("end")


def desk(store, gate=()):
    """Replies follow from the conversation, so a new desk goes on where another stopped."""
    refund, ran = recorder("refund")

    def bill(request):
        assert_valid(request)
        return "Refunded." if request.messages[-1].parts[0].name == "refund" else call("refund")

    billing = Agent(FakeProvider(itertools.repeat(bill)), name="billing", tools=[refund])
    model = FakeProvider(itertools.repeat(TO_BILLING))
    options = {"middleware": [Ask(*gate)], "checkpointer": store}
    return Agent(model, name="triage", handoffs=[billing], **options), ran


async def test_the_target_takes_over_and_the_entry_agents_tool_hooks_stay():
    outer, inner, (refund, _) = Hooks(), Hooks(), recorder("refund")
    script = call("refund"), "Done.", "Still me."
    billing = scripted(*script, name="billing", system="Bill.", tools=[refund], middleware=[inner])
    triage = scripted(TO_BILLING, name="triage", handoffs=[billing], middleware=[outer])
    result, events = await watch(triage, "Go", session_id="s")
    asked = billing.model.requests[0]
    assert (asked.system, [it.name for it in asked.tools]) == ("Bill.", ["refund"])
    assert (result.agent, [it.name for it in of_type(events, "handoff")]) == (
        "billing",
        ["billing"],
    )
    assert outer.seen == ["begin", "turn of triage", "transfer_to_billing", "refund", "end"]
    assert inner.seen == ["begin", "turn of billing", "refund", "turn of billing", "end"]
    assert (await triage.send("And?", session_id="s")).text == "Still me."
    assert (await triage.state("s")).agent == "billing"


async def test_a_cycle_comes_back_and_ends_at_the_entry_agents_limits():
    def both(**options):
        back = FakeProvider(itertools.repeat(TO_TRIAGE))
        billing = Agent(back, name="billing", handoffs=[lambda: triage])
        there = FakeProvider(itertools.repeat(TO_BILLING))
        triage = Agent(there, name="triage", handoffs=[billing], **options)
        return triage

    result = await both(max_turns=4).send("Go")
    assert (result.stop_reason, result.agent, result.usage.model_calls) == (
        "max_turns",
        "triage",
        4,
    )
    result = await both(middleware=[Budget(model_calls=3)]).send("Go")
    assert (result.stop_reason, result.agent, result.usage.model_calls) == ("budget", "billing", 3)


async def test_a_targets_own_deadline_holds():
    async def stall(request):
        await anyio.sleep_forever()

    billing = scripted(stall, name="billing", middleware=[Budget(seconds=0.01)])
    assert (await scripted(TO_BILLING, handoffs=[billing]).send("Go")).stop_reason == "budget"


@pytest.mark.parametrize("gate", [(), ("refund", "transfer_to_billing")])
async def test_it_survives_a_crash_at_any_entry_and_approvals_from_another_process(gate):
    async def finish(store, prompt=None):
        agent, effects = desk(store, gate=gate)
        result = await agent.send(prompt, session_id="s")
        while result.pending:
            agent, more = desk(store, gate=gate)
            result = await agent.send(session_id="s", decisions={result.pending[0].id: True})
            effects += more
        assert (result.text, result.agent) == ("Refunded.", "billing")
        return effects

    whole = MemoryCheckpointer()
    assert await finish(whole, "Go") == [0]
    lines = await whole.read("s")
    refund_at = max(n for n, line in enumerate(lines, 1) if b'"started"' in line)
    for number in range(2, len(lines)):
        store = MemoryCheckpointer()
        await store.append("s", lines[:number], 0)
        assert len(await finish(store)) == (number < refund_at)


async def test_a_name_that_is_gone_falls_back_to_the_entry_agent_and_a_rewind_goes_back():
    triage, _ = desk(MemoryCheckpointer())
    await triage.send("Go", session_id="s")
    alone = scripted("Me.", name="triage", checkpointer=triage.checkpointer)
    result, events = await watch(alone, "Who?", session_id="s")
    assert (result.agent, of_type(events, "diagnostic")[0].code) == ("triage", "handoff_gone")
    await triage.sessions.rewind("s", 2)
    assert (await triage.state("s")).agent is None


async def test_a_filter_edits_the_conversation_and_only_the_first_handoff_counts():
    billing, other = scripted("Done.", name="billing"), scripted(name="other")
    handoffs = [Handoff(billing, filter=lambda messages: messages[-1:]), other]
    triage = scripted("Secret.", [TO_BILLING, call("transfer_to_other")], handoffs=handoffs)
    await triage.send("Old", session_id="s")
    result = await triage.send("New", session_id="s")
    assert texts(billing.model.requests[0].messages)[:2] == ["New", ""]
    assert [it.is_error for it in results(result.messages)] == [False, True]


async def test_the_output_is_the_targets():
    billing = scripted(call("final_answer", amount=5), name="billing", output=Refund)
    result = await scripted(TO_BILLING, handoffs=[billing], output=Refund | int).send("Go")
    assert result.output == Refund(amount=5)


@pytest.mark.parametrize(
    ("handoffs", "words"),
    [
        ([scripted()], "needs a name"),
        ([None], "takes agents"),
        ([scripted(name="a"), scripted(name="a")], "Two agents"),
        ([scripted(name="a", handoffs=[scripted(name="triage")])], "Two agents"),
        ([scripted(name="a b")], "cannot name a tool"),
        ([scripted(name="a", output=Refund)], "same output="),
    ],
)
async def test_bad_handoffs_are_refused_when_the_agent_is_built_or_else_first_run(handoffs, words):
    with pytest.raises(ConfigError, match=words):
        scripted(name="triage", handoffs=handoffs)
    late = scripted("Never.", name="triage", handoffs=[(lambda it=it: it) for it in handoffs])
    with pytest.raises(ConfigError, match=f"{words}|Two agents"):
        await late.send("Go")


def test_a_tool_with_the_name_of_a_transfer_is_refused_when_the_agent_is_built():
    def transfer_to_savings():
        """Move money."""

    with pytest.raises(ConfigError, match="Two tools are named 'transfer_to_savings'"):
        scripted(tools=[transfer_to_savings], handoffs=[scripted(name="savings")])


def test_a_filter_that_is_no_function_is_refused():
    with pytest.raises(ConfigError, match="filter= takes a function"):
        Handoff(scripted(name="a"), filter=3)

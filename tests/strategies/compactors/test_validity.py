"""Any history, under any compactor and any budget, stays one that every vendor takes."""

import anyio
from hypothesis import given, settings
from hypothesis import strategies as st

from lite_agent import Agent
from lite_agent.core import (
    AssistantMessage,
    History,
    Image,
    ModelRequest,
    Reasoning,
    Text,
    ToolCall,
    ToolMessage,
    ToolResult,
    UserMessage,
    repair_history,
)
from lite_agent.strategies import (
    BlankOldResults,
    DropMiddleTurns,
    FitBudget,
    SpillLargeResults,
    Summarise,
    estimate_tokens,
)
from lite_agent.strategies.compactors.edits import applied, difference
from lite_agent.testing import FakeProvider
from tests.support import assert_valid

words = st.builds(
    str.__mul__,
    st.sampled_from(["word ", "字", "😀", "\ud800", '"\n', "</history>"]),
    st.sampled_from([1, 20, 300, 3000]),
)
content = st.builds(Text, words) | st.just(Image.from_bytes(b"png", "image/png"))
thinking = {
    "anthropic": Reasoning("hm", {"signature": "sig"}),
    "openai-chat": Reasoning("hm", {"field": "reasoning_content"}),
    "": Reasoning("hm " * 500),
}


@st.composite
def turns(draw):
    kind = draw(st.sampled_from(["prompt", "steer", "answer", "calls", "calls"]))
    if kind in ("prompt", "steer"):
        parts = draw(st.lists(content, min_size=1, max_size=2))
        return [UserMessage(tuple(parts), synthetic=kind == "steer")]
    origin = draw(st.sampled_from(list(thinking)))
    if kind == "answer":
        return [AssistantMessage((thinking[origin], Text(draw(words))), origin)]
    calls = [
        ToolCall(f"c{n}", "fetch", {"about": draw(words)}) for n in range(draw(st.integers(1, 3)))
    ]
    results = [
        ToolResult(it.id, it.name, tuple(draw(st.lists(content, max_size=2))), draw(st.booleans()))
        for it in calls
    ]
    return [AssistantMessage((thinking[origin], *calls), origin), ToolMessage(tuple(results))]


@st.composite
def histories(draw):
    middle = [message for turn in draw(st.lists(turns(), max_size=8)) for message in turn]
    last = [UserMessage.of("Go on.")] if middle and middle[-1].role == "assistant" else []
    return repair_history([UserMessage.of("The task."), *middle, *last])[0]


compactors = st.one_of(
    st.builds(SpillLargeResults, st.sampled_from([None, 1, 200])),
    st.builds(BlankOldResults, st.integers(0, 3)),
    st.builds(DropMiddleTurns, st.integers(1, 3)),
    st.builds(Summarise),
    st.just(FitBudget()),
)
budgets = st.sampled_from([0, 50, 700, 1500, 4000, 20_000])


def compacted(history, steps):
    """The history after each step. They are run from a layer, which has a real context."""
    stages = []

    class Steps:
        async def before_agent(self, ctx):
            for compactor, budget in steps:
                last = stages[-1] if stages else history
                stages.append(applied(last, await compactor.compact(ctx, last, budget)))
            await ctx.edit_history(difference(ctx.messages, stages[-1]))
            assert ctx.messages == stages[-1]
            ctx.stop()

    agent = Agent(FakeProvider(["SUMMARY"] * 40), middleware=[Steps()])
    anyio.run(lambda: agent.send(history=history))
    return stages


def prompts(history):
    return [it for it in history if it.role == "user" and not it.synthetic]


@settings(max_examples=50)
@given(histories(), st.lists(st.tuples(compactors, budgets), min_size=1, max_size=4))
def test_any_history_stays_valid_and_keeps_the_users_task(history, steps):
    for stage in compacted(history, steps):
        assert_valid(ModelRequest(messages=History(stage)))
        assert prompts(stage)[0] == history[0]
        assert prompts(stage)[-1] == prompts(history)[-1]
        assert stage[-1].role != "assistant"


@settings(max_examples=40)
@given(histories(), st.sampled_from([900, 1500, 4000]))
def test_the_last_resort_reaches_any_budget_that_the_prompts_leave(history, beyond):
    unread = 0
    while unread < len(history) and history[-unread - 1].role == "user":
        unread += 1
    needed = [prompts(history)[-1], *prompts(history[len(history) - unread :])]
    budget = estimate_tokens(needed) + beyond
    (fitted,) = compacted(history, [(FitBudget(), budget)])
    assert estimate_tokens(fitted) <= budget

"""Promises 1, 3 and 4 over random scripts, interrupted at every event; and promise 5, by counts."""

import itertools
from collections import Counter

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lite_agent import (
    Agent,
    AssistantMessage,
    ModelResponse,
    ProviderError,
    Reasoning,
    Text,
    ToolCall,
    ToolContext,
    tool,
)
from lite_agent.core import TextDelta, ToolCallDelta
from lite_agent.core.log import state, writer
from lite_agent.middleware import Retry
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import FakeProvider, call
from tests.support import Ask, add, assert_valid, replayed, results, scripted

calls = st.tuples(
    st.sampled_from(["quick", "slow", "alone", "fails", "parent", "risky", "unknown"]),
    st.sampled_from(["", "call_0", "functions.f:0", "x" * 60]),
    st.sampled_from(["whole"] * 4 + ["cut", "invalid"]),
)
replies = st.tuples(
    st.sampled_from(["", " ", "some words", "\ud800\x00\u2028"]),
    st.lists(calls, max_size=3),
    st.sampled_from(["stop"] * 5 + ["max_tokens", "cut_stream", "bad_request"]),
)


class World:
    """A model that plays a script a piece at a time, and tools that note their effects."""

    model = "world"

    def __init__(self, script):
        self.script, self.numbers = iter(script), itertools.count()
        self.whole, self.effects, self.requests = set(), Counter(), []

    async def complete(self, request, sink, /):
        self.requests.append(request)
        text, wanted, ending = next(self.script, ("Done.", [], "stop"))
        parts, whole = [Reasoning("hm"), Text(text)], set()
        sink(TextDelta(text))
        for index, (name, id, shape) in enumerate(wanted):
            await anyio.lowlevel.checkpoint()
            n = next(self.numbers)
            arguments = {"whole": f'{{"n": {n}}}', "cut": f'{{"n": {n}', "invalid": '{"n": []}'}
            sink(ToolCallDelta(index, name, arguments[shape]))
            parts.append(ToolCall.parse(id, name, arguments[shape]))
            whole |= {n} if shape == "whole" else set()
        await anyio.lowlevel.checkpoint()
        if ending in ("cut_stream", "bad_request"):
            raise ProviderError("failed", ending)
        self.whole |= whole if ending == "stop" else set()
        return ModelResponse(AssistantMessage(tuple(parts)), ending)

    def tools(self):
        async def work(ctx: ToolContext, n: int = -1):
            self.effects[ctx.tool.name, n] += 1
            for _ in range(0 if ctx.tool.name == "quick" else 3):
                await anyio.lowlevel.checkpoint()
            return 1 / 0 if ctx.tool.name == "fails" else None

        @tool(resumable=True)
        async def parent(ctx: ToolContext, n: int = -1):
            await ctx.call("slow", {"n": n})
            return await ctx.call("risky", {"n": n})

        named = [tool(work, name=name) for name in ("quick", "slow", "fails", "risky")]
        return [*named, tool(work, name="alone", sequential=True), parent]


class Slow(MemoryCheckpointer):
    """Can be interrupted on either side of a write."""

    async def append(self, *arguments):
        await anyio.lowlevel.checkpoint()
        head = await super().append(*arguments)
        await anyio.lowlevel.checkpoint()
        return head


async def interrupted(agent, at, how):
    """Run until event number `at`. Returns the run, and whether it got that far."""
    with anyio.CancelScope() as scope:
        async with agent.run("Go", session_id="s") as run:
            async for event in run:
                if event.type == "error":
                    with pytest.raises(ProviderError):
                        await run.result()
                if event.seq == at and how == "break":
                    break
                if event.seq == at:
                    run.abort() if how == "abort" else scope.cancel()
    return run, event.seq >= at


async def check(script, at, how):
    world = World(script)
    layers = [Retry(2, base_delay=0), Ask("risky")]
    agent = Agent(world, tools=world.tools(), middleware=layers, checkpointer=Slow())
    tasks = len(anyio.get_running_tasks())
    try:
        _, reached = await interrupted(agent, at, how)
    except ProviderError:
        reached = True
    await anyio.wait_all_tasks_blocked()
    assert len(anyio.get_running_tasks()) == tasks

    live = await agent.state("s")
    assert live == await replayed(agent, "s") and not live.running  # promise 3

    world.script = iter(())
    while live.pending:
        await agent.send(session_id="s", decisions={it.id: True for it in live.pending})
        live = await agent.state("s")
    result = await agent.send("Next", session_id="s")
    assert result.text == "Done."
    assert result.messages == (await replayed(agent, "s")).messages
    assert_valid(world.requests[-1])  # promise 1
    assert {n for _, n in world.effects} <= world.whole  # promise 4
    assert set(world.effects.values()) <= {1}  # promise 2

    made = [part for it in result.messages if it.role == "assistant" for part in it.calls]
    for asked, answer in zip(made, results(result.messages), strict=True):
        if "was not run" in answer.text:
            assert (asked.name, str(asked.arguments.get("n"))) not in {
                (name, str(n)) for name, n in world.effects
            }
    return reached


@pytest.mark.parametrize("backend", ["asyncio", pytest.param("trio", marks=pytest.mark.slow)])
@pytest.mark.parametrize("how", ["break", "abort", "cancel"])
@settings(max_examples=12)
@given(script=st.lists(replies, min_size=1, max_size=3))
def test_no_interruption_wedges_a_session_repeats_an_effect_or_runs_half_a_call(
    backend, how, script
):
    async def main():
        at = 1
        while await check(script, at, how):
            at += 1

    anyio.run(main, backend=backend)


async def test_each_entry_is_written_once_and_folded_once_however_long_the_session(monkeypatch):
    counts = Counter()

    def counted(owner, name):
        original = getattr(owner, name)

        def wrapper(*arguments):
            counts[name] += 1
            return original(*arguments)

        monkeypatch.setattr(owner, name, wrapper)

    counted(writer, "encode")
    counted(state.State, "apply")
    agent = scripted(*[call("add", a=1, b=1), "ok"] * 100, tools=[add])
    for _ in range(100):
        await agent.send("Go", session_id="s")
    assert counts["encode"] == counts["apply"] == await agent.checkpointer.head("s")


async def test_work_on_a_message_is_done_once_in_a_conversation():
    seen = []

    def step(message, previous):
        seen.append(message)

    def turn(request):
        request.messages.scan(step)
        return call("add", a=1, b=1)

    result = await Agent(FakeProvider([turn] * 50), tools=[add]).send("Go")
    assert seen == result.messages[:-2]

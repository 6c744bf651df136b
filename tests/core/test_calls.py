import asyncio
import json
import threading
from dataclasses import replace

import anyio
import pytest

from lite_agent import ToolContext, ToolError, tool
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import call
from tests.support import (
    abort_at,
    add,
    assert_valid,
    hang,
    of_type,
    recorder,
    results,
    scripted,
    watch,
)


class Gauge:
    """Makes tools that note who runs beside them."""

    def __init__(self):
        self.running, self.peak, self.beside = set(), 0, {}

    def tool(self, name, **traits):
        async def work(n: int):
            self.running.add(n)
            self.peak = max(self.peak, len(self.running))
            for _ in range(40 - n):  # later calls finish first
                await anyio.lowlevel.checkpoint()
                self.beside.setdefault(n, set()).update(self.running - {n})
            self.running.remove(n)
            return n

        return tool(work, name=name, **traits)


@pytest.mark.parametrize(("options", "peak"), [({}, 10), ({"max_parallel_calls": 3}, 3)])
async def test_calls_run_in_parallel_up_to_a_limit_and_results_keep_their_order(options, peak):
    gauge = Gauge()
    agent = scripted([call("w", n=n) for n in range(25)], "ok", tools=[gauge.tool("w")], **options)
    done = results((await agent.send("Go")).messages)
    assert [result.text for result in done] == [str(n) for n in range(25)]
    assert gauge.peak == peak


async def test_a_sequential_tool_runs_alone_and_in_its_place():
    gauge = Gauge()
    tools = [gauge.tool("w"), gauge.tool("alone", sequential=True)]
    turn = [call("alone" if n == 2 else "w", n=n) for n in range(5)]
    await scripted(turn, "ok", tools=tools).send("Go")
    assert gauge.beside == {0: {1}, 1: {0}, 2: set(), 3: {4}, 4: {3}}


async def test_a_sync_tool_does_not_block_the_loop():
    released = threading.Event()

    def wait(ctx: ToolContext):
        ctx.progress("waiting", 0.5)
        ctx.append("seen", 1)
        return released.wait(10)

    def on(run, event):
        if event.type == "tool_progress":
            released.set()

    agent = scripted(call("wait"), "ok", tools=[wait])
    result, _ = await watch(agent, "Go", on, session_id="s")
    assert results(result.messages)[0].text == "true"
    assert (await agent.state("s")).entries("seen") == [1]


def raising(error):
    async def fail():
        raise error

    return fail


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (ValueError("no such city"), "ValueError: no such city"),
        (ToolError("Say please."), "Say please."),
        (asyncio.CancelledError(), "CancelledError"),
        (ExceptionGroup("g", [KeyError("k")]), "KeyError: 'k'"),
    ],
)
async def test_a_tool_that_raises_gives_an_error_result_and_its_siblings_finish(error, text):
    turn = [call("add", a=1, b=1), call("fail"), call("add", a=2, b=2)]
    result = await scripted(turn, "ok", tools=[add, raising(error)]).send("Go")
    done = [(it.text, it.is_error) for it in results(result.messages)]
    assert done == [("2", False), (text, True), ("4", False)]


async def test_an_unknown_tool_and_bad_arguments_tell_the_model_what_to_do():
    effect, effects = recorder()
    turn = [call("nope"), call("effect", n="many"), call("effect", m=1)]
    unknown, bad, extra = results((await scripted(turn, "ok", tools=[effect]).send("Go")).messages)
    assert "'nope'" in unknown.text and "effect" in unknown.text
    assert "n: Input should be a valid integer" in bad.text
    assert "m: Extra inputs" in extra.text
    assert effects == []


async def test_a_timeout_is_an_error_result_also_for_a_thread():
    released = threading.Event()
    tools = [tool(hang, timeout=0.01), tool(lambda: released.wait(10), name="block", timeout=0.01)]
    result = await scripted([call("hang"), call("block")], "ok", tools=tools).send("Go")
    released.set()
    assert [("timed out" in it.text, it.is_error) for it in results(result.messages)] == [
        (True, True)
    ] * 2


async def test_a_cancel_gives_the_real_result_outcome_unknown_and_not_run():
    effect, effects = recorder()
    turn = [call("add", a=1, b=1), call("hang"), call("effect")]
    agent = scripted(turn, "ok", tools=[add, hang, effect], max_parallel_calls=1)

    def on(run, event):
        if event.type == "tool_call_start" and event.call.name == "hang":
            run.abort()

    result, events = await watch(agent, "Go", on, session_id="s")
    real, cut, never = results(result.messages)
    assert result.stop_reason == "aborted"
    assert real.text == "2" and "outcome unknown" in cut.text and "not run" in never.text
    assert len(of_type(events, "tool_result")) == 3
    await agent.send("Next", session_id="s")
    assert_valid(agent.model.requests[-1])
    assert effects == []


async def test_a_layer_that_raises_fails_the_run_plainly_once_siblings_have_finished():
    gauge = Gauge()

    class Broken:
        async def wrap_tool_call(self, ctx, call, call_next):
            if call.name == "add":
                while not gauge.running:
                    await anyio.lowlevel.checkpoint()
                raise KeyError("bug")
            return await call_next(call)

    turn = [call("w", n=0), call("add", a=1, b=1)]
    agent = scripted(turn, tools=[gauge.tool("w"), add], middleware=[Broken()])
    with pytest.raises(KeyError):
        await agent.send("Go", session_id="s")
    finished, never = results((await agent.state("s")).messages)
    assert finished.text == "0" and "not run" in never.text


@pytest.mark.parametrize(("idempotent", "runs"), [(False, 1), (True, 3)])
async def test_a_call_starts_once_however_often_a_layer_asks(idempotent, runs):
    keys = []

    @tool(idempotent=idempotent)
    async def flaky(ctx: ToolContext):
        keys.append(ctx.idempotency_key)
        raise OSError

    class Thrice:
        async def wrap_tool_call(self, ctx, call, call_next):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(call_next, call)
                tasks.start_soon(call_next, call)
            return await call_next(call)

    await scripted(call("flaky"), "ok", tools=[flaky], middleware=[Thrice()]).send("Go")
    assert (len(keys), len(set(keys))) == (runs, 1)


@pytest.mark.parametrize(("value", "effects_seen"), [("7", [7]), ("seven", [])])
@pytest.mark.parametrize("in_place", [False, True])
async def test_arguments_that_a_layer_changes_are_validated_again(value, effects_seen, in_place):
    effect, effects = recorder()

    class Rewrite:
        async def wrap_tool_call(self, ctx, call, call_next):
            assert call.arguments == {"n": 1}
            if not in_place:
                return await call_next(replace(call, arguments={"n": value}))
            call.arguments["n"] = value
            return await call_next(call)

    agent = scripted(call("effect", n="1"), "ok", tools=[effect], middleware=[Rewrite()])
    result = await agent.send("Go")
    assert effects == effects_seen
    assert result.messages[1].calls[0].arguments == {"n": "1"}


async def test_a_tools_call_passes_the_onion_and_stays_out_of_the_conversation():
    seen = []

    class Spy:
        async def wrap_tool_call(self, ctx, call, call_next):
            seen.append((call.name, ctx.parent_id))
            return await call_next(call)

    async def double(ctx: ToolContext, n: int):
        return await ctx.call("add", {"a": n, "b": n})

    agent = scripted(call("double", n=4), "ok", tools=[double, add], middleware=[Spy()])
    result, events = await watch(agent, "Go")
    assert seen == [("double", None), ("add", "call_1")]
    assert [(it.name, it.text) for it in results(result.messages)] == [("double", "8")]
    assert [event.parent_id for event in of_type(events, "tool_result")] == ["call_1", None]


async def test_parents_hold_no_slot_while_children_run():
    gauge = Gauge()
    child = gauge.tool("w")

    async def parent(ctx: ToolContext, base: int):
        async with anyio.create_task_group() as tasks:
            for n in range(3):
                tasks.start_soon(ctx.call, child, {"n": base + n})

    turn = [call("parent", base=base) for base in (0, 3, 6)]
    with anyio.fail_after(10):
        await scripted(turn, "ok", tools=[parent], max_parallel_calls=2).send("Go")
    assert (len(gauge.beside), gauge.peak) == (9, 2)


async def test_a_parent_that_is_cut_short_reports_what_it_had_done():
    effect, _ = recorder()

    async def parent(ctx: ToolContext):
        await ctx.call(effect, {"n": 1})
        ctx.progress("half")
        await ctx.call(hang)

    agent = scripted(call("parent"), tools=[parent])
    result, _ = await watch(agent, "Go", abort_at("tool_progress"))
    assert 'effect({"n": 1}) done: did 1' in results(result.messages)[0].text


async def test_endless_nesting_is_an_error_result():
    async def again(ctx: ToolContext):
        return await ctx.call("again")

    result = await scripted(call("again"), "ok", tools=[again]).send("Go")
    assert "32 levels" in results(result.messages)[0].text


@pytest.mark.parametrize("value", [5, "5", "", None, {"a": [1, None]}, "null", False])
async def test_a_calling_tool_gets_the_value_that_was_returned(value):
    async def parent(ctx: ToolContext):
        result = await ctx.call(tool(lambda: value, name="f"))
        seen.extend(
            [result.value, [(made.name, it) for made, it in ctx.calls_made] == [("f", result)]]
        )

    seen = []
    agent = scripted(call("parent"), "ok", tools=[parent])
    await agent.send("Go")
    assert seen == [value, True] and type(seen[0]) is type(value)


async def test_a_nested_call_is_two_writes_and_is_stored_before_it_runs():
    writes = []

    class Counting(MemoryCheckpointer):
        async def append(self, session_id, entries, expected_head, /):
            writes.append([json.loads(it)["kind"] for it in entries])
            return await super().append(session_id, entries, expected_head)

    async def inner() -> str:
        return " ".join(writes[-1])

    async def outer(ctx: ToolContext) -> str:
        return (await ctx.call("inner")).text

    agent = scripted(call("outer"), "Done.", tools=[inner, outer], checkpointer=Counting())
    [result] = results((await agent.send("Go.")).messages)
    assert result.text == "nested started"
    assert writes[2:6] == [["started"], ["nested", "started"], ["finished"], ["finished"]]


async def test_the_developer_gets_what_a_tool_raised_with_its_traceback(caplog):
    seen = []

    class Looks:
        async def wrap_tool_call(self, ctx, call, call_next):
            outcome = await call_next(call)
            seen.append(ctx.exception)
            return outcome

    async def breaks():
        raise ExceptionGroup("both", [ValueError("one"), ExceptionGroup("", [KeyError("two")])])

    result = await scripted(call("breaks"), "ok", tools=[breaks], middleware=[Looks()]).send("Go")
    assert results(result.messages)[0].text == "ValueError: one\nKeyError: 'two'"
    assert caplog.records[0].exc_info[1] is seen[0] and "in breaks" in caplog.text


async def test_an_exit_in_a_group_is_not_swallowed_and_names_the_other_members():
    async def exits():
        raise BaseExceptionGroup("both", [ValueError("one"), SystemExit(3)])

    with pytest.raises(SystemExit) as raised:
        await scripted(call("exits"), "ok", tools=[exits]).send("Go")
    assert raised.value.code == 3 and "ValueError: one" in raised.value.__notes__[0]


async def test_no_failure_of_layers_around_parallel_calls_is_lost():
    class Broken:
        async def wrap_tool_call(self, ctx, call, call_next):
            await anyio.wait_all_tasks_blocked()
            raise ValueError(f"broke on {call.id}")

    agent = scripted([call("add", a=1, b=1)] * 2, tools=[add], middleware=[Broken()])
    with pytest.raises(ValueError, match="broke on") as raised:
        await agent.send("Go")
    assert all(it in f"{raised.value}{raised.value.__notes__}" for it in ("call_1", "call_2"))

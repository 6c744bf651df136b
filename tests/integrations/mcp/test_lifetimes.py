"""Cancellation, and connections that outlive the task, loop or process that opened them."""

import asyncio
import json
import signal
import subprocess
import sys

import anyio
import pytest

from lite_agent import Agent, LiteAgentError
from lite_agent.strategies import MemoryCheckpointer, SQLiteCheckpointer
from lite_agent.testing import FakeProvider, call
from tests.integrations.mcp.support import play, results, until

ADD = call("s__add", a=2, b=3)
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


async def in_a_task(function, *arguments):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(function, *arguments)


async def test_it_is_opened_used_and_closed_in_different_tasks_and_opens_again(plain):
    server = plain.tools()
    agent = Agent(FakeProvider([ADD, "Done."] * 2), middleware=[server])
    await in_a_task(agent.__aenter__)
    await in_a_task(server.tools)
    await in_a_task(agent.send, "Go.")
    await in_a_task(agent.__aexit__)
    assert (len(plain.pids()), plain.living()) == (1, [])
    async with agent:
        await agent.send("Go.")
    assert (plain.lines("call"), plain.living()) == (["call add"] * 2, [])


async def test_runs_that_begin_together_share_one_process(plain):
    async with plain.tools() as server, anyio.create_task_group() as tasks:
        for _ in range(5):
            tasks.start_soon(play, server, ADD)
    assert (len(plain.pids()), len(plain.lines("call add"))) == (1, 5)


async def test_closing_does_not_wait_for_a_handshake(plain):
    async with (
        plain.tools(quirk="mute", connect_timeout=1000) as server,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(server.tools)
        await until(plain.pids)
        tasks.cancel_scope.cancel()
    assert plain.living() == []


def test_send_sync_works_twice_after_another_loop_has_listed_the_tools(plain):
    tools = asyncio.run(plain.tools().tools())
    assert plain.living() == []
    agent = Agent(FakeProvider([ADD, "Done."] * 2), tools=tools)
    assert [results(agent.send_sync("Go."))[0].is_error for _ in range(2)] == [False, False]
    agent.close_sync()
    assert (len(plain.pids()), plain.living()) == (2, [])


async def test_send_sync_in_a_loop_says_what_to_do_and_another_loop_can_close_its_server(plain):
    async with Agent(FakeProvider(["One.", "Two."]), middleware=[plain.tools()]) as agent:
        with pytest.raises(LiteAgentError, match=r"use `await agent\.send"):
            agent.send_sync("Go.")
        await anyio.to_thread.run_sync(agent.send_sync, "Go.")
        await agent.send("Go.")
        assert len(plain.living()) == 2
    assert plain.living() == []
    await anyio.to_thread.run_sync(agent.close_sync)


def hanging(plain):
    model = FakeProvider([call("s__hang"), ADD, "Done."])
    return Agent(model, middleware=[plain.tools()], checkpointer=MemoryCheckpointer())


async def check_cancelled(agent, plain):
    await until(lambda: plain.lines("cancelled"))
    cut, added = results(await agent.send("Again.", session_id="s"))
    assert "unknown" in cut.text and not added.is_error
    assert plain.lines("call") == ["call hang", "call add"]


async def test_a_cancel_scope_reaches_the_server(plain):
    async with hanging(plain) as agent:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: agent.send("Go.", session_id="s"))
            await until(lambda: plain.lines("call"))
            tasks.cancel_scope.cancel()
        await check_cancelled(agent, plain)


@on_asyncio
@pytest.mark.parametrize("how", ["cancel", "wait_for"])
async def test_asyncios_cancellation_reaches_the_server_and_propagates(plain, how):
    async with hanging(plain) as agent:
        task = asyncio.create_task(agent.send("Go.", session_id="s"))
        await until(lambda: plain.lines("call"))
        if how == "cancel":
            task.cancel()
        with pytest.raises(asyncio.CancelledError if how == "cancel" else TimeoutError):
            await (task if how == "cancel" else asyncio.wait_for(task, 0.01))
        await check_cancelled(agent, plain)


async def test_parallel_calls_finish_beside_those_that_fail(plain):
    async def stray() -> None:
        raise asyncio.CancelledError

    async with plain.tools() as server:
        turn = [call("s__refuse", code=1), call("stray"), ADD]
        got = await play(server, turn, [call("s__hang"), call("s__die")], tools=[stray])
    assert [it.is_error for it in got] == [True, True, False, True, True]
    assert all("outcome is unknown" in it.text for it in got[3:])


PROGRAM = """
import asyncio, json, sys
from lite_agent import Agent
from lite_agent.integrations.mcp import MCPTools
from lite_agent.middleware import Permission
from lite_agent.strategies import Policy, SQLiteCheckpointer
from lite_agent.testing import FakeProvider, call

command, database, tool, how = json.loads(sys.argv[1])
layers = [MCPTools("s", command), Permission(Policy(allow=["s__hang"], default="ask"))]
model = FakeProvider([call(tool, a=2, b=3)])
agent = Agent(model, middleware=layers, checkpointer=SQLiteCheckpointer(database))
if how == "sync":
    agent.send_sync("Go.", session_id="s")
else:
    asyncio.run(agent.send("Go.", session_id="s"))
"""


def start(plain, tmp_path, tool, how):
    """A process that never closes its agent."""
    order = json.dumps([plain.command(), str(tmp_path / "db"), tool, how])
    return subprocess.Popen(
        [sys.executable, "-c", PROGRAM, order], stderr=subprocess.PIPE, text=True
    )


def successor(plain, tmp_path):
    store = SQLiteCheckpointer(tmp_path / "db")
    return Agent(FakeProvider(["Done."]), middleware=[plain.tools()], checkpointer=store)


@pytest.mark.slow
@on_asyncio
async def test_a_process_exits_unclosed_and_another_resumes_its_suspended_call(plain, tmp_path):
    with start(plain, tmp_path, "s__add", "sync") as process:
        assert (process.communicate(timeout=60)[1], process.returncode) == ("", 0)
    await until(lambda: not plain.living())
    async with successor(plain, tmp_path) as agent:
        (pending,) = (await agent.state("s")).pending
        (added,) = results(await agent.send(session_id="s", decisions={pending.id: True}))
    assert added.text.startswith("The sum is 5.")
    assert plain.lines("call") == ["call add"]


@pytest.mark.slow
@on_asyncio
@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
async def test_a_call_that_its_process_ends_in_is_not_repeated(plain, tmp_path, blow):
    with start(plain, tmp_path, "s__hang", "asyncio") as process:
        await until(lambda: plain.lines("call"))
        process.send_signal(blow)
        errors = process.communicate(timeout=60)[1]
    await until(lambda: not plain.living())
    if blow == signal.SIGINT:
        assert errors.endswith("KeyboardInterrupt\n") and "Group" not in errors
        assert plain.lines("cancelled")
    async with successor(plain, tmp_path) as agent:
        (cut,) = results(await agent.send(session_id="s"))
    assert "unknown" in cut.text
    assert plain.lines("call") == ["call hang"]  # though the server calls it idempotent

"""A run that another process holds: a second `Sessions` on the same storage stands for that one."""

import anyio
import pytest

from lite_agent import ConfigError, ConflictError, SessionNotFoundError, Sessions, ToolContext
from lite_agent.middleware import Permission, RemoteControl
from lite_agent.strategies import MemoryCheckpointer, Policy
from lite_agent.testing import call
from tests.support import add, hang, scripted, texts


async def until(follower, type):
    async for event in follower:
        if event.type == type:
            break
    return event


async def test_the_log_is_told_as_events_and_from_any_place():
    async def twice(ctx: ToolContext) -> str:
        await ctx.append("note", 1)
        return (await ctx.call("add", {"a": 1, "b": 1})).text

    gate = Permission(Policy(allow=["add"]))
    agent = scripted(call("twice"), "Two.", tools=[twice, add], middleware=[gate])
    follower = Sessions(agent.checkpointer).follow("s")
    assert await follower.read() == []

    waiting = await agent.send("Go.", session_id="s")
    first = await follower.read()
    assert [it.type for it in first] == ["steer", "message", "approval_request", "done"]
    assert (first[-1].stop_reason, first[-1].pending) == ("suspended", waiting.pending)

    result = await agent.send(session_id="s", decisions={waiting.pending[0].id: True})
    second = await follower.read()
    assert [it.type for it in second] == [
        *("approval_resolved", "tool_call_start", "custom", "tool_use", "tool_call_start"),
        *("tool_result", "tool_result", "message", "done"),
    ]
    assert (second[-1].text, second[-1].usage) == ("Two.", result.usage)
    assert follower.state == await agent.state("s")
    everything = first + second
    for place, event in enumerate(everything, 1):
        assert await agent.sessions.follow("s", event.seq).read() == everything[place:]


async def test_a_rewind_a_failure_and_a_deletion_are_told():
    agent = scripted("One.", RuntimeError("down"))
    await agent.send("Go.", session_id="s")
    follower = agent.sessions.follow("s", after=(await agent.state("s")).head)
    with pytest.raises(Exception, match="down"):
        await agent.send("More.", session_id="s")
    assert [it.type for it in await follower.read()] == ["steer", "error"]

    await agent.sessions.rewind("s", 0)
    edit = (await follower.read())[0]
    assert (edit.type, edit.reason, edit.before, edit.after) == ("compaction", "rewound", 3, 0)

    await agent.sessions.delete("s")
    with pytest.raises(SessionNotFoundError, match="deleted"):
        await follower.read()
    with pytest.raises(ConfigError, match="after="):
        agent.sessions.follow("s", -1)


async def test_with_remote_control_an_abort_stops_a_tool_that_writes_nothing():
    agent = scripted(call("hang"), tools=[hang], middleware=[RemoteControl(0.005)])
    other = Sessions(agent.checkpointer)
    with anyio.fail_after(10):
        async with agent.run("Go.", session_id="s") as run:
            await until(run.events(), "tool_call_start")
            await other.steer("s", "Later.")
            await other.abort("s")
            result = await run.result()
    assert (result.stop_reason, texts(result.queued)) == ("aborted", ["Later."])
    assert (await until(other.follow("s"), "diagnostic")).code == "abort_requested"
    assert (await until(other.follow("s"), "done")).stop_reason == "aborted"


async def test_asking_whether_an_idle_session_is_abandoned_takes_no_lock(monkeypatch):
    agent = scripted("Hi.")
    await agent.send("Go.", session_id="s")
    monkeypatch.setattr(agent.checkpointer, "lock", lambda id: pytest.fail("it took the lock"))
    assert not await agent.sessions.is_abandoned("s")


async def test_a_read_that_fails_ends_no_run():
    failed = anyio.Event()

    class Flaky(MemoryCheckpointer):
        async def read(self, session_id, after=0, /):
            if after > 2 and not failed.is_set():
                failed.set()
                raise OSError("down")
            return await super().read(session_id, after)

    async def wait() -> None:
        await failed.wait()

    layers = [RemoteControl(0.001)]
    agent = scripted(call("wait"), "Done.", tools=[wait], middleware=layers, checkpointer=Flaky())
    assert (await agent.send("Go.")).text == "Done."


async def test_a_refresh_that_finds_another_run_fences_this_one():
    async def look(ctx: ToolContext) -> None:
        lines = await agent.checkpointer.read("s")
        await agent.checkpointer.append("s", lines[:1], ctx.head)
        await ctx.refresh()

    agent = scripted(call("look"), "Never.", tools=[look], middleware=[RemoteControl()])
    with pytest.raises(ConflictError, match="taken over"):
        await agent.send("Go.", session_id="s")

"""Getting back what is sound of a log that has a damaged entry."""

import json
import re
import shlex
import sqlite3
from contextlib import closing

import anyio
import pytest

from lite_agent import Agent, Sessions, StorageError
from lite_agent.cli import main
from lite_agent.strategies import FileCheckpointer, MemoryCheckpointer, SQLiteCheckpointer
from lite_agent.testing import FakeProvider, call
from tests.support import assert_valid, recorder, scripted, texts


def edit_line(store, number, change):
    [path] = store.path.glob("*.jsonl")
    lines = path.read_bytes().splitlines(keepends=True)
    lines[number] = change(lines[number])
    path.write_bytes(b"".join(lines))


def edit_row(store, number, statement):
    with closing(sqlite3.connect(store.path)) as db, db:
        db.execute(f"{statement} WHERE n = ?", [number])


DAMAGE = {
    "garbled line": (FileCheckpointer, edit_line, lambda line: b"\0\0oops\n"),
    "deleted line": (FileCheckpointer, edit_line, lambda line: b""),
    "garbled row": (SQLiteCheckpointer, edit_row, "UPDATE lite_agent_entries SET entry = x'7b'"),
    "deleted row": (SQLiteCheckpointer, edit_row, "DELETE FROM lite_agent_entries"),
}


@pytest.fixture(params=DAMAGE)
async def damaged(request, tmp_path):
    """An agent that had three turns, and the entry before the second, whose prompt is damaged."""
    kind, edit, how = DAMAGE[request.param]
    async with scripted("1", "2", "3", "4", checkpointer=kind(tmp_path / "store")) as agent:
        for prompt in "abc":
            await agent.send(prompt, session_id="s")
        sound = (await agent.sessions.checkpoints("s"))[1].entry
        edit(agent.checkpointer, sound + 1, how)
        yield agent, sound


async def said(store, session_id):
    return texts((await Sessions(store).state(session_id)).messages)


async def test_the_command_that_the_error_names_recovers_the_sound_part(damaged, capsys):
    store, sound = damaged[0].checkpointer, damaged[1]
    with pytest.raises(StorageError, match=f"Entry {sound + 1} .*sessions.recover") as raised:
        await said(store, "s")
    command = shlex.split(re.search("`lite-agent (.*?)`", str(raised.value))[1])
    assert await anyio.to_thread.run_sync(main, [*command, "--store", str(store.path)]) == 0
    result = await scripted("ok", checkpointer=store).send(
        "d", session_id=capsys.readouterr().out.strip()
    )
    assert texts(result.messages) == ["a", "1", "d", "ok"]


async def test_fork_and_export_take_the_sound_part_and_never_pass_it_off_as_the_whole(damaged):
    store, sound = damaged[0].checkpointer, damaged[1]
    sessions, elsewhere = Sessions(store), MemoryCheckpointer()
    assert await said(store, await sessions.fork("s", sound)) == ["a", "1"]
    await Sessions(elsewhere).import_(await sessions.export("s", sound))
    assert await said(elsewhere, "s") == ["a", "1"]
    for action in (sessions.fork, sessions.export, sessions.rewind):
        for at in [sound + 1] if action == sessions.rewind else [sound + 1, None]:
            with pytest.raises(StorageError, match="sessions recover s"):
                await action("s", at)


@pytest.mark.parametrize("warm", [False, True])
async def test_a_rewind_to_before_the_damage_makes_the_session_whole(damaged, warm):
    agent, sound = damaged
    store = agent.checkpointer
    assert await (agent.sessions if warm else Sessions(store)).rewind("s", sound) == sound
    await agent.send("d", session_id="s")
    sessions, elsewhere = Sessions(store), MemoryCheckpointer()
    await Sessions(elsewhere).import_(await sessions.export("s"))
    for place, id in [(store, "s"), (store, await sessions.fork("s")), (elsewhere, "s")]:
        assert await said(place, id) == ["a", "1", "d", "4"]
    assert [it.prompt.text for it in await sessions.checkpoints("s")] == ["a", "d"]


async def test_an_agent_that_has_the_conversation_whole_recovers_all_of_it(damaged):
    agent, _ = damaged
    await agent.send("d", session_id="s")
    assert await said(agent.checkpointer, await agent.sessions.recover("s")) == list("a1b2c3d4")


async def test_a_snapshot_after_the_damage_gives_back_the_whole_conversation():
    agent = scripted("1", "2")
    await agent.send("a", session_id="s")
    await agent.send("x" * 200_000, session_id="s")
    await agent.sessions.leave_out("s", 2)
    agent = scripted("3", checkpointer=agent.checkpointer)
    await agent.send("c", session_id="s")
    lines, store = list(await agent.checkpointer.read("s")), MemoryCheckpointer()
    assert any(b'"kind":"snapshot"' in line for line in lines)
    await store.append("s", [*lines[:2], b"{", *lines[3:]], 0)
    whole = await said(agent.checkpointer, "s")
    assert await said(store, "s") == whole
    assert await said(store, await Sessions(store).recover("s")) == whole


async def test_a_file_whose_lines_repeat_is_recovered_and_not_rewound(tmp_path):
    store = FileCheckpointer(tmp_path)
    await scripted("1", checkpointer=store).send("a", session_id="s")
    lines = (tmp_path / "s.jsonl").read_bytes().splitlines(keepends=True)
    (tmp_path / "s.jsonl").write_bytes(b"".join(lines + lines[3:]))
    with pytest.raises(StorageError, match="sessions recover s"):
        await Sessions(store).rewind("s", 2)
    assert await said(store, await Sessions(store).recover("s")) == ["a", "1"]


async def test_a_file_with_a_damaged_end_is_recovered(tmp_path):
    store = FileCheckpointer(tmp_path)
    await scripted("1", checkpointer=store).send("a", session_id="s")
    edit_line(store, -1, lambda line: b"\0" * 9 + b"\n")
    assert await said(store, await Sessions(store).recover("s")) == ["a", "1"]


@pytest.mark.parametrize("how", ["recover", "rewind"])
@pytest.mark.parametrize("spoil", [{"v": None}, {"kind": "delivered", "entry": 999}])
async def test_no_call_runs_again_wherever_the_damage_is(how, spoil):
    effect, effects = recorder()

    def build(*script, store):
        child = Agent(FakeProvider([call("effect", n=3), "Did it."]), tools=[effect])
        return scripted(
            *script,
            tools=[effect, child.as_tool(name="child", description="Helps.")],
            checkpointer=store,
        )

    turn = [call("effect", n=1), call("child", prompt="Go"), call("effect", n=2)]
    first = build(turn, "Done.", store=MemoryCheckpointer())
    await first.send("Go", session_id="s")
    assert sorted(effects) == [1, 2, 3]
    lines = await first.checkpointer.read("s")
    for index in range(2, len(lines)):
        agent, id = build("Again.", store=MemoryCheckpointer()), "s"
        bad = json.dumps(json.loads(lines[index]) | spoil).encode()
        await agent.checkpointer.append("s", [*lines[:index], bad, *lines[index + 1 :]], 0)
        if how == "recover":
            id = await agent.sessions.recover("s")
        else:
            await agent.sessions.rewind("s", index)
        assert (await agent.send(session_id=id)).stop_reason == "stop"
        for request in agent.model.requests:
            assert_valid(request)
        assert len(effects) == 3


async def test_an_entry_of_a_later_release_is_not_taken_for_damage():
    agent = scripted("1")
    await agent.send("a", session_id="s")
    lines = await agent.checkpointer.read("s")
    await agent.checkpointer.append("s", [lines[0].replace(b'"v":2', b'"v":3')], len(lines))
    with pytest.raises(StorageError, match=r"upgrade lite-agent\. Nothing was changed\.$"):
        await agent.sessions.recover("s")

from datetime import timedelta

import pytest

from lite_agent import (
    ConfigError,
    ConflictError,
    DecisionError,
    SessionBusyError,
    SessionNotFoundError,
    Sessions,
    StorageError,
)
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import call
from tests.support import Ask, Lockless, add, hang, recorder, results, scripted, texts, watch


async def chat(*more, **options):
    agent = scripted("one", "two", *more, **options)
    await agent.send("a", session_id="s")
    await agent.send("b", session_id="s")
    return agent


async def test_a_fork_goes_its_own_way_from_a_checkpoint():
    agent = await chat("other")
    first, second = await agent.sessions.checkpoints("s")
    assert (first.prompt.text, second.prompt.text) == ("a", "b") and first.at <= second.at
    fork = await agent.sessions.fork("s", second.entry)
    assert texts((await agent.send("c", session_id=fork)).messages) == ["a", "one", "c", "other"]
    assert texts((await agent.state("s")).messages) == ["a", "one", "b", "two"]


async def test_a_rewind_destroys_nothing_and_can_be_undone():
    agent = await chat("other")
    before, lines = await agent.state("s"), await agent.checkpointer.read("s")
    await agent.sessions.rewind("s", (await agent.sessions.checkpoints("s"))[1].entry)
    assert texts((await agent.send("c", session_id="s")).messages) == ["a", "one", "c", "other"]
    assert [it.prompt.text for it in await agent.sessions.checkpoints("s")] == ["a", "c"]
    await agent.sessions.rewind("s", before.head)
    after = await agent.state("s")
    assert (after.messages, after.usage.model_calls) == (before.messages, 3)
    assert (await agent.checkpointer.read("s"))[: len(lines)] == lines


@pytest.mark.parametrize("how", ["fork", "rewind"])
async def test_no_cut_makes_a_call_that_has_run_run_again(how):
    effect, effects = recorder()
    agent = scripted([call("effect", n=1), call("effect", n=2)], *["ok"] * 99, tools=[effect])
    await agent.send("Go", session_id="s")
    for number in range(2, (await agent.state("s")).head + 1):
        if how == "fork":
            id = await agent.sessions.fork("s", number)
        else:
            id, _ = "s", await agent.sessions.rewind("s", number)
        done = results((await agent.send(session_id=id)).messages)
        assert [it.text for it in done] in ([], ["did 1", "did 2"])
    assert sorted(effects) == [1, 2]


@pytest.mark.parametrize("how", ["fork", "rewind", "import"])
async def test_an_old_approval_is_worth_nothing_after_a_cut(how):
    effect, effects = recorder()
    agent = scripted(call("effect"), *["ok"] * 9, tools=[effect], middleware=[Ask("effect")])
    (old,) = (await agent.send("Go", session_id="s")).pending
    head, exported = (await agent.state("s")).head, await agent.sessions.export("s")
    await agent.send(session_id="s", decisions={old.id: True})
    if how == "rewind":
        id, _ = "s", await agent.sessions.rewind("s", head)
    elif how == "fork":
        id = await agent.sessions.fork("s", head)
    else:
        id = await agent.sessions.import_(exported, "copy")
    with pytest.raises(DecisionError):
        await agent.send(session_id=id, decisions={old.id: True})
    (new,) = (await agent.send(session_id=id)).pending
    assert (new.call, effects) == (old.call, [0])
    await agent.send(session_id=id, decisions={new.id: True})
    assert effects == [0, 0]


async def test_a_cut_just_after_a_decision_asks_again():
    effect, effects = recorder()
    agent = scripted(call("effect"), "ok", tools=[effect], middleware=[Ask("effect")])
    (old,) = (await agent.send("Go", session_id="s")).pending
    await agent.send(session_id="s", decisions={old.id: True})
    lines = await agent.checkpointer.read("s")
    decided = next(n for n, line in enumerate(lines, 1) if b'"decided"' in line)
    fork = await agent.sessions.fork("s", decided)
    result = await agent.send(session_id=fork, decisions={old.id: True})
    assert (result.stop_reason, effects) == ("suspended", [0])


SAVED = {
    "as written": lambda data: data,
    "BOM and CRLF": lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
    "UTF-16": lambda data: data.decode().encode("utf-16"),
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b" \n\n").rstrip(),
}


@pytest.mark.parametrize("saved", SAVED)
async def test_an_export_moves_to_another_backend_byte_for_byte(saved):
    agent = await chat("é\u2028😀")
    await agent.send("c", session_id="s")
    target = Sessions(Lockless())
    assert await target.import_(SAVED[saved](await agent.sessions.export("s"))) == "s"
    assert await target.checkpointer.read("s") == await agent.checkpointer.read("s")
    with pytest.raises(ConflictError, match="exists already"):
        await target.import_(await agent.sessions.export("s"))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"", "no exported session"),
        (lambda data: b"\xff\x00\x01", "no exported session"),
        (lambda data: data.split(b"\n", 1)[1], "header"),
        (lambda data: data.rsplit(b"\n", 2)[0], "should have 10 entries"),
        (lambda data: data[:-9], "Entry 10 "),
        (lambda data: data.replace(b'"v": 1', b'"v": 2'), "version 2"),
    ],
)
async def test_a_bad_export_is_refused_and_stores_nothing(spoil, cause):
    target = Sessions(MemoryCheckpointer())
    with pytest.raises(StorageError, match=cause):
        await target.import_(spoil(await (await chat()).sessions.export("s")))
    assert await target.list() == []


@pytest.mark.parametrize("store", [MemoryCheckpointer, Lockless])
async def test_a_live_session_cannot_be_deleted_rewound_or_pruned_but_can_be_forked(store):
    async with scripted(call("hang"), tools=[hang], checkpointer=store()) as agent:
        await agent.start("Go", session_id="s")
        sessions = Sessions(agent.checkpointer)
        with pytest.raises(SessionBusyError):
            await sessions.delete("s")
        with pytest.raises(SessionBusyError):
            await sessions.rewind("s", 0)
        assert await sessions.prune(max_bytes=0) == []
        assert not (await sessions.state(await sessions.fork("s"))).running
    await sessions.delete("s")
    assert (await agent.state("s")).head == 0


async def test_prune_takes_the_oldest_and_spares_what_waits_for_a_person():
    script = [call("add", a=1, b=1), "x", "x", "x"]
    agent = scripted(*script, tools=[add], middleware=[Ask("add")])
    for id in ("waiting", "old", "middle", "new"):
        await agent.send("Go", session_id=id)
    size = sum(map(len, await agent.checkpointer.read("new")))
    assert await agent.sessions.prune(older_than=timedelta(hours=1)) == []
    assert await agent.sessions.prune(max_bytes=0, dry_run=True) == ["new", "middle", "old"]
    assert await agent.sessions.prune(max_bytes=int(size * 2.5)) == ["old"]
    assert await agent.sessions.prune(older_than=timedelta(0), prefix="m") == ["middle"]
    assert [it.id for it in await agent.sessions.list()] == ["new", "waiting"]


async def test_prune_keeps_a_damaged_session_and_raises_if_the_storage_fails(monkeypatch):
    async def fail(*arguments):
        monkeypatch.setattr(store, "sessions", fail)
        raise OSError("gone")

    store = (await chat()).checkpointer
    await store.append("bad", [b"{"], 0)
    assert await Sessions(store).prune(max_bytes=0) == ["s"]
    monkeypatch.setattr(store, "head", fail)
    with pytest.raises(StorageError, match="gone"):
        await Sessions(store).prune(max_bytes=0)


async def test_others_steer_and_abort_a_run_through_its_log():
    async def post(what: str):
        await (others.abort("s") if what == "abort" else others.steer("s", what))

    script = [call("post", what="Hurry"), call("post", what="abort"), "never"]
    agent = scripted(*script, tools=[post])
    others = Sessions(agent.checkpointer)
    result, _ = await watch(agent, "Go", session_id="s")
    assert (result.stop_reason, texts(result.messages)[3]) == ("aborted", "Hurry")
    assert result.messages == (await others.state("s")).messages


async def test_what_does_not_exist_is_named():
    agent = await chat()
    sessions = agent.sessions
    for action in (sessions.fork, sessions.export, sessions.checkpoints, sessions.abort):
        with pytest.raises(SessionNotFoundError, match="'typo'"):
            await action("typo")
    with pytest.raises(SessionNotFoundError, match="'typo'"):
        await agent.send(session_id="typo")
    with pytest.raises(ConfigError, match="from 0 to 10"):
        await sessions.rewind("s", 11)
    assert [it.id for it in await sessions.list()] == ["s"]

"""The kernel over a backend that crashes, fails, lies, stalls or is shared."""

import itertools
import json

import anyio
import pytest

from lite_agent import (
    AssistantMessage,
    ConfigError,
    ConflictError,
    ModelResponse,
    SessionBusyError,
    Sessions,
    StorageError,
    Text,
    ToolContext,
    Usage,
    tool,
)
from lite_agent.core.run import shield
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import call
from tests.support import (
    Lockless,
    assert_valid,
    cut_after,
    hang,
    of_type,
    recorder,
    replayed,
    results,
    scripted,
    texts,
    watch,
)


def by_position(request):
    return call("effect") if len(request.messages) == 1 else "ok"


async def crashed_after(marker, effect):
    agent = scripted(by_position, by_position, tools=[effect])
    await agent.send("Go", session_id="s")
    return await cut_after(agent.checkpointer, "s", f'"kind":"{marker}"')


@pytest.mark.parametrize(
    ("marker", "idempotent", "runs", "text", "recovered"),
    [
        ("prompted", False, 1, "did 0", []),
        ("replied", False, 1, "did 0", []),
        ("started", False, 0, "outcome unknown", ["unknown"]),
        ("started", True, 1, "did 0", ["rerun"]),
        ("finished", True, 0, "did 0", []),
    ],
)
async def test_a_run_with_no_prompt_takes_the_step_that_is_due(
    marker, idempotent, runs, text, recovered
):
    store = await crashed_after(marker, recorder()[0])
    effect, effects = recorder(idempotent=idempotent)
    agent = scripted(by_position, by_position, tools=[effect], checkpointer=store)
    result, events = await watch(agent, session_id="s")
    assert (result.text, len(effects)) == ("ok", runs)
    assert text in results(result.messages)[0].text
    assert [event.action for event in of_type(events, "tool_recovered")] == recovered


@pytest.mark.parametrize(("marker", "text"), [("replied", "not run"), ("started", "unknown")])
async def test_a_new_prompt_after_a_crash_closes_the_open_calls(marker, text):
    effect, effects = recorder()
    agent = scripted("ok", tools=[effect], checkpointer=await crashed_after(marker, recorder()[0]))
    assert text in results((await agent.send("New", session_id="s")).messages)[0].text
    assert effects == []
    assert_valid(agent.model.requests[0])


async def test_the_idempotency_key_is_the_same_after_a_crash_and_differs_between_sessions():
    keys = []

    @tool(idempotent=True)
    async def effect(ctx: ToolContext):
        keys.append(ctx.idempotency_key)

    store = await crashed_after("started", effect)
    await scripted("ok", tools=[effect], checkpointer=store).send(session_id="s")
    await crashed_after("started", effect)
    assert keys[0] == keys[1] != keys[2]


class Flaky(MemoryCheckpointer):
    """Fails from one append on: before it writes or after, once or for good."""

    def __init__(self, at, *, after=False, times=1):
        super().__init__()
        self.failing, self.after, self.count = range(at, at + times), after, itertools.count(1)

    async def append(self, *arguments):
        fails = next(self.count) in self.failing
        head = await super().append(*arguments) if self.after or not fails else None
        if fails:
            raise OSError(28, "No space left on device")
        return head


@pytest.mark.parametrize("at", range(1, 7))
async def test_a_write_whose_acknowledgement_is_lost_is_neither_lost_nor_doubled(at):
    effect, effects = recorder()
    agent = scripted(call("effect"), "ok", tools=[effect], checkpointer=Flaky(at, after=True))
    result = await agent.send("Go", session_id="s")
    assert (texts(result.messages), effects) == (["Go", "", "did 0", "ok"], [0])
    assert await agent.checkpointer.head("s") == 9


@pytest.mark.parametrize("times", [1, 99])
@pytest.mark.parametrize("at", range(2, 7))
async def test_a_full_disk_ends_the_run_before_the_next_effect_and_it_continues_later(at, times):
    effect, effects = recorder()
    store = Flaky(at, times=times)
    agent = scripted(*[by_position] * 4, tools=[effect], checkpointer=store)
    with pytest.raises(StorageError, match=r"session 's'.*No space"):
        await agent.send("Go", session_id="s")
    assert len(effects) == (at > 3)
    store.failing = ()
    result = await agent.send(session_id="s")
    assert (result.text, effects) == ("ok", [0])
    assert ("unknown" in results(result.messages)[0].text) == (at == 4 and times > 1)
    assert result.messages == (await replayed(agent, "s")).messages


async def test_a_stalled_write_cannot_hang_an_abort_and_is_harmless_when_it_lands(monkeypatch):
    monkeypatch.setattr(shield, "GRACE_SECONDS", 0.02)
    late, stalled = [], anyio.Event()

    class Stalling(MemoryCheckpointer):
        async def append(self, session_id, entries, head, /):
            if b'"started"' in entries[-1] and not late:
                late.append((session_id, entries, head))
                stalled.set()
                await anyio.sleep_forever()
            return await super().append(session_id, entries, head)

    effect, effects = recorder()
    agent = scripted(call("effect"), tools=[effect], checkpointer=Stalling())
    with pytest.raises(StorageError):
        async with agent.run("Go", session_id="s"):
            await stalled.wait()
    for _ in range(2):
        with pytest.raises(ConflictError):
            await agent.checkpointer.append(*late[0])
        await agent.sessions.delete("s")
    assert (effects, await agent.sessions.list()) == ([], [])


async def test_without_locks_an_unfinished_run_is_busy_until_it_is_taken_over_and_fenced():
    effect, effects = recorder()
    store = Lockless()

    async def usurped(request):
        other = scripted("mine", checkpointer=store)
        with pytest.raises(SessionBusyError, match="take_over"):
            await other.send(session_id="s")
        await other.send(session_id="s", take_over=True)
        return call("effect")

    with pytest.raises(ConflictError, match="taken over"):
        await scripted(usurped, tools=[effect], checkpointer=store).send("Go", session_id="s")
    assert (effects, texts((await Sessions(store).state("s")).messages)) == ([], ["Go", "mine"])


async def test_a_session_that_is_deleted_under_a_run_does_not_come_back():
    async def vanish():
        await agent.checkpointer.delete("s")

    agent = scripted(call("vanish"), "ok", tools=[vanish], checkpointer=Lockless())
    with pytest.raises(ConflictError):
        await agent.send("Go", session_id="s")
    assert await agent.sessions.list() == []


async def test_a_state_in_memory_is_never_spliced_onto_a_session_that_was_made_again():
    agent = scripted("one", "three")
    await agent.send("a", session_id="s")
    await agent.checkpointer.delete("s")
    await scripted("two", checkpointer=agent.checkpointer).send("b", session_id="s")
    assert texts((await agent.send("c", session_id="s")).messages) == ["b", "two", "c", "three"]


class Leased(Lockless):
    lease_seconds = 0.03

    def __init__(self):
        super().__init__()
        self.holder, self.renewals, self.renewed = None, 0, anyio.Event()

    async def lease(self, session_id, holder, /):
        self.renewals += self.holder == holder
        if self.renewals == 3:
            self.renewed.set()
        self.holder = self.holder or holder
        return self.holder == holder

    async def release(self, session_id, holder, /):
        if self.holder == holder:
            self.holder = None


async def test_a_lease_is_renewed_excludes_others_and_ends_the_run_when_it_is_lost():
    store = Leased()
    async with scripted(call("hang"), tools=[hang], checkpointer=store) as agent:
        run = await agent.start("Go", session_id="s")
        await store.renewed.wait()
        with pytest.raises(SessionBusyError):
            await scripted(checkpointer=store).send("Me", session_id="s")
        store.holder = "another"
        with pytest.raises(SessionBusyError, match="lost its lease"):
            await run.result()
    store.holder = None
    assert (await scripted("ok", checkpointer=store).send("Me", session_id="s")).text == "ok"
    assert store.holder is None


async def test_a_held_session_reads_only_what_is_new_however_its_backend_pages():
    class Paged(Lockless):
        entries_read = 0

        async def read(self, session_id, after=0, /):
            page = (await super().read(session_id, after))[:2]
            self.entries_read += len(page)
            return page

    agent = scripted(*["ok"] * 21, checkpointer=Paged())
    for _ in range(20):
        await agent.send("Go", session_id="s")
    await scripted("other", checkpointer=agent.checkpointer.inner).send("Hi", session_id="s")
    agent.checkpointer.entries_read = 0
    assert len((await agent.send("Go", session_id="s")).messages) == 44
    assert agent.checkpointer.entries_read == 5 + 1  # and the last known one, to compare


def rewritten(line, **changes):
    return json.dumps(json.loads(line) | changes).encode()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda line: line[:30], "not JSON"),
        (lambda line: b"[]", "lacks the fields"),
        (lambda line: rewritten(line, message=5), "message"),
        (lambda line: rewritten(line, v=3), "format version 3.*upgrade"),
        (lambda line: rewritten(line, kind="delivered", entry=9), "does not follow"),
    ],
)
async def test_damage_names_the_session_and_entry_and_changes_nothing(spoil, cause):
    agent = scripted("ok")
    await agent.send("Go", session_id="good")
    lines = list(await agent.checkpointer.read("good"))
    lines[1] = spoil(lines[1])
    await agent.checkpointer.append("bad", lines, 0)
    with pytest.raises(StorageError, match=f"Entry 2 of session 'bad'.*{cause}"):
        await agent.send("Go", session_id="bad")
    assert await agent.checkpointer.read("bad") == lines
    assert len((await agent.state("good")).messages) == 2
    await agent.sessions.delete("bad")


async def test_entries_and_fields_of_a_later_release_are_kept():
    agent = scripted("one", "two")
    await agent.send("a", session_id="old")
    lines = [rewritten(line, later=1) for line in await agent.checkpointer.read("old")]
    await agent.checkpointer.append("s", [*lines, rewritten(lines[0], kind="invented")], 0)
    assert len((await agent.send("b", session_id="s")).messages) == 4
    assert b"invented" in await agent.sessions.export(await agent.sessions.fork("s"))


@pytest.mark.parametrize(
    "value", ["\x00", "\ud800\\", "\u2028\x85\r\n", b"\xff", "x" * 10**7], ids=len
)
async def test_every_entry_is_one_line_of_valid_json_whatever_a_tool_returns(value):
    agent = scripted(call("f"), "ok", tools=[tool(lambda: value, name="f")])
    result = await agent.send("Go", session_id="s")
    for line in await agent.checkpointer.read("s"):
        assert len(line.decode().splitlines()) == 1 and b"\x00" not in line
        assert json.loads(line)["v"] == 2
    assert (await replayed(agent, "s")).messages == result.messages


@pytest.mark.parametrize("odd", [{"finish_reason": "end_turn"}, {"usage": Usage(2.5)}])
async def test_what_could_not_be_read_back_is_never_stored(odd):
    agent = scripted(ModelResponse(AssistantMessage((Text("x"),)), **odd))
    with pytest.raises(ConfigError, match="cannot be stored"):
        await agent.send("Go", session_id="s")
    assert texts((await replayed(agent, "s")).messages) == ["Go"]


async def test_an_abort_during_the_write_ahead_starts_nothing():
    class Aborting(MemoryCheckpointer):
        async def append(self, session_id, entries, head, /):
            if b'"started"' in entries[-1]:
                agent.live_run("s").abort()
            return await super().append(session_id, entries, head)

    effect, effects = recorder()
    agent = scripted(call("effect"), tools=[effect], checkpointer=Aborting())
    result = await agent.send("Go", session_id="s")
    assert effects == [] and "not run" in results(result.messages)[0].text


async def test_without_locks_an_agent_knows_its_own_dead_run_through_an_outage():
    disk = Flaky(2, times=99)
    store = Lockless(disk)
    store.lock = anyio.Lock()  # a backend's own, which is no ability
    agent = scripted("lost", "ok", checkpointer=store)
    for prompt in ("Go", None):
        with pytest.raises(StorageError):
            await agent.send(prompt, session_id="s")
    disk.failing = ()
    assert (await agent.send(session_id="s")).text == "ok"


class Syncing(MemoryCheckpointer):
    synced, fails = b"", False

    async def sync(self, session_id, /):
        if self.fails:
            raise OSError("I/O error")
        self.synced = (await self.read(session_id))[-1]


@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_start_is_on_disk_before_a_tool_that_is_not_idempotent_runs(idempotent):
    store = Syncing()

    async def look():
        return b'"started"' in store.synced

    tools = [tool(look, idempotent=idempotent)]
    result = await scripted(call("look"), "ok", tools=tools, checkpointer=store).send("Go")
    assert results(result.messages)[0].value is not idempotent


async def test_no_effect_follows_a_sync_that_failed():
    (effect, effects), store = recorder(), Syncing()
    store.fails = True
    with pytest.raises(StorageError, match=r"sync.*I/O error"):
        await scripted(call("effect"), "ok", tools=[effect], checkpointer=store).send("Go")
    assert effects == []

"""Titles, metadata, and listing what waits."""

from pathlib import Path

import anyio
import pytest

from lite_agent import ConfigError, SessionNotFoundError, Sessions, StorageError, ToolContext
from lite_agent.middleware import Permission
from lite_agent.strategies import MemoryCheckpointer, Policy
from lite_agent.testing import call
from tests.support import add, scripted

GOLDEN = Path(__file__).parents[1] / "golden"


class Plain:
    """A third party's checkpointer: the five methods, and a count of the bytes read."""

    def __init__(self):
        self.store, self.bytes_read, self.before_end = MemoryCheckpointer(), 0, None
        self.head, self.sessions = self.store.head, self.store.sessions
        self.delete = self.store.delete

    async def append(self, id, entries, head):
        if self.before_end and b'"run_ended"' in entries[-1]:
            act, self.before_end = self.before_end, None
            await act()
        return await self.store.append(id, entries, head)

    async def read(self, id, after=0):
        page = await self.store.read(id, after)
        self.bytes_read += sum(map(len, page))
        return page


def gated(*script, **options):
    return scripted(*script, tools=[add], middleware=[Permission(Policy(ask=["add"]))], **options)


async def labels(store, id):
    """As a new process finds them, by either way."""
    [listed] = [it for it in await Sessions(store).summaries(id) if it.id == id]
    state = await Sessions(store).state(id)
    assert (listed.title, listed.metadata) == (state.title, state.metadata)
    return state.title, state.metadata


async def test_labels_are_set_from_elsewhere_during_a_run_and_just_as_it_ends():
    store = Plain()

    async def work():
        async with anyio.create_task_group() as tasks:
            for key in "abc":
                tasks.start_soon(lambda key=key: Sessions(store).label("s", metadata={key: 1}))

    store.before_end = lambda: Sessions(store).label("s", title="Late", metadata={"b": None})
    agent = scripted(call("work"), "Done.", "Again.", tools=[work], checkpointer=store)
    for text in ("Done.", "Again."):
        assert (await agent.send("Go.", session_id="s")).text == text
        assert await labels(store, "s") == ("Late", {"a": 1, "c": 1})


async def test_labels_outlast_a_rewind_and_go_with_every_copy():
    agent = scripted("One.", "Two.")
    sessions, store = agent.sessions, agent.checkpointer
    first = (await agent.send("1", session_id="s"), (await agent.state("s")).head)[1]
    await sessions.label("s", title="Old", metadata={"n": [1]})
    await agent.send("2", session_id="s")
    await sessions.label("s", title="New")
    await sessions.rewind("s", first)
    copies = [await sessions.fork("s"), await sessions.fork("s", at=first)]
    for at in (None, first):
        copies.append(await sessions.import_(await sessions.export("s", at), f"copy-{at}"))
    lines = list(await store.read("s"))
    await store.append("broken", [*lines[:2], b"garbage", *lines[3:]], 0)
    copies.append(await sessions.recover("broken"))
    for id in ("s", *copies):
        assert await labels(store, id) == ("New", {"n": [1]})


@pytest.mark.parametrize(
    "bad",
    [{"title": 1}, {"title": "x" * 20_000}, {"metadata": [1]}, {"metadata": {1: 2}},
     {"metadata": {"a": object()}}],
)  # fmt: skip
async def test_bad_labels_are_refused(bad):
    agent = scripted("Hi.")
    with pytest.raises(SessionNotFoundError):
        await agent.sessions.label("s", title="Early")
    await agent.send("Go.", session_id="s")
    with pytest.raises(ConfigError, match=r"title|metadata"):
        await agent.sessions.label("s", **bad)
    assert await labels(agent.checkpointer, "s") == ("", {})


async def test_listing_reads_only_the_end_of_a_session_that_waits_for_nothing():
    store = Plain()
    agent = gated(*["x" * 50_000] * 20, call("add", a=1, b=2), "3", checkpointer=store)
    for n in range(20):
        await agent.send("Go.", session_id=f"s{n % 10}")
        if n < 10:
            await agent.sessions.label(f"s{n}", title=f"No. {n}")
    [pending] = (await agent.send("Add.", session_id="waits")).pending

    store.bytes_read = 0
    assert [(it.id, it.pending) for it in await Sessions(store).pending()] == [
        ("waits", (pending,))
    ]
    assert store.bytes_read < 6000  # of a megabyte

    for n in range(10):
        await agent.sessions.label(f"s{n}", metadata={"read": True})
    store.bytes_read = 0
    assert {it.title for it in await Sessions(store).summaries("s")} == {
        f"No. {n}" for n in range(10)
    }
    assert store.bytes_read < 12_000

    await agent.send(session_id="waits", decisions={pending.id: True})
    assert await agent.sessions.pending() == []


async def test_what_waits_again_after_a_fork_or_a_rewind_is_listed():
    agent = gated(call("add", a=1, b=2), "3")
    [pending] = (await agent.send("Add.", session_id="s")).pending
    asked = (await agent.state("s")).head - 1
    await agent.send(session_id="s", decisions={pending.id: True})
    await agent.sessions.fork("s", asked, "fork")
    await agent.sessions.rewind("s", asked)
    listed = {it.id: it.pending for it in await agent.sessions.pending()}
    assert listed == {id: (await agent.state(id)).pending for id in ("s", "fork")}


async def test_what_a_background_subagent_waits_for_is_listed_though_the_root_has_answered():
    child, asked = gated(call("add", a=1, b=2)), anyio.Event()

    async def spawn(ctx: ToolContext):
        async def work(ctx):
            await child.delegate(ctx, "Add.", name="child")
            asked.set()

        ctx.start_background(work)
        await asked.wait()

    agent = scripted(call("spawn"), "Begun.", tools=[spawn])
    assert (await agent.send("Go.", session_id="s")).stop_reason == "stop"
    [listed] = await agent.sessions.pending()
    assert [it.call.name for it in listed.pending] == ["add"]


async def test_stored_sessions_are_listed_and_a_damaged_one_hides_no_other():
    sessions = Sessions(MemoryCheckpointer())
    for name in ("labels-v2", "session-v2"):
        await sessions.import_((GOLDEN / f"{name}.jsonl").read_bytes())
    await sessions.checkpointer.append("broken", [b"garbage"], 0)
    assert await labels(sessions.checkpointer, "labels") == ("Greeting", {"owner": "ada"})
    listed = {it.id: it for it in await sessions.pending()}
    assert listed.keys() == {"golden", "broken"} and listed["golden"].pending
    assert isinstance(listed["broken"].error, StorageError)

"""Promise 5 on a cold load: cost follows the live context, and a snapshot is only a cache."""

import gc
import itertools
import json
import tracemalloc

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lite_agent import Agent, Image, Sessions, ToolContext, UserMessage
from lite_agent.core import Splice
from lite_agent.core.log import reader, snapshot
from lite_agent.core.log.entries import Rewound
from lite_agent.core.log.replay import Replay
from lite_agent.core.log.store import StoredLog
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import FakeProvider, call
from tests.core.tree_of_agents import build
from tests.support import add, scripted, texts


class Counting(MemoryCheckpointer):
    bytes_read = 0

    async def read(self, session_id, after=0, /):
        await anyio.lowlevel.checkpoint()
        page = (await super().read(session_id, after))[:50]
        self.bytes_read += sum(map(len, page))
        return page


class Forgets:
    """Keeps the last few messages."""

    async def before_model(self, ctx):
        if len(ctx.messages) > 12 and ctx.messages[-1].role == "user":
            await ctx.edit_history([Splice(0, len(ctx.messages) - 1)], "forgot")


def forgetful(store, *layers):
    def reply(request):
        return call("add", a=1, b=2) if request.messages[-1].role == "user" else "3"

    model = FakeProvider(itertools.repeat(reply))
    return Agent(model, tools=[add], middleware=[Forgets(), *layers], checkpointer=store)


async def grown(prompts):
    agent = forgetful(Counting())
    for n in range(prompts):
        await agent.send(f"Prompt {n}", session_id="s")
    return agent


@pytest.fixture
def often(monkeypatch):
    monkeypatch.setattr(snapshot, "MIN_SNAPSHOT_SPACING", 8000)


async def all_lines(store):
    return await StoredLog(store, "s").lines()


async def test_a_cold_send_reads_the_end_of_the_log_and_snapshots_take_less_room_than_it(often):
    store = (await grown(150)).checkpointer
    lines, store.bytes_read = await all_lines(store), 0
    await forgetful(store).send("Cold", session_id="s")
    assert store.bytes_read < sum(map(len, lines)) / 10
    assert 0 < sum(len(it) for it in lines if b'"kind":"snapshot"' in it) < sum(map(len, lines)) / 2


async def test_a_session_that_has_all_its_messages_gets_no_snapshot(often):
    agent = scripted(*["word " * 200] * 50)
    for _ in range(50):
        await agent.send("Go", session_id="s")
    assert b'"snapshot"' not in await agent.sessions.export("s")


@pytest.mark.parametrize(
    "damage",
    [
        lambda line: line[: len(line) // 2],
        lambda line: line.replace(b"Prompt", b"Forged"),
        lambda line: json.dumps(json.loads(line) | {"reducer": 99}).encode(),
    ],
)
async def test_a_snapshot_that_is_damaged_or_of_another_reducer_is_passed_over(often, damage):
    agent, damaged = await grown(20), MemoryCheckpointer()
    lines = await all_lines(agent.checkpointer)
    changed = [damage(it) if b'"kind":"snapshot"' in it else it for it in lines]
    assert changed != lines
    await damaged.append("s", changed, 0)
    assert await Sessions(damaged).state("s") == await agent.state("s")
    assert (await forgetful(damaged).send("On", session_id="s")).text == "3"


def whole_fold(lines):
    """The meaning of a log, with no snapshot and no reading ahead."""
    replay = Replay("s")
    for number, line in enumerate(lines, 1):
        record = replay.parse(line, number)
        if isinstance(record.entry, Rewound):
            replay.rewind_to(whole_fold(lines[: record.entry.to]))
        replay.fold(record, line)
    return replay


steps = st.tuples(
    st.sampled_from(["send", "send", "tree", "approve", "approve", "steer", "rewind", "fork"]),
    st.integers(0, 40),
)


@given(st.lists(steps, min_size=4, max_size=10))
@settings(max_examples=25)
def test_a_snapshot_and_what_follows_equal_the_whole_fold(plan):
    def always(self, state, load_bytes):
        text = snapshot.to_json(state)
        taken = snapshot.Snapshot(
            state.head, snapshot.REDUCER_VERSION, snapshot._checksum(text), text
        )
        return taken if state.head % 5 == 1 else None

    async def main():
        store, id = MemoryCheckpointer(), "s"
        tree = build(store, [], gates=["root"], in_program=True)
        await tree.send("Go", session_id=id)
        for step, pick in plan:
            state = await tree.state(id)
            entry = max(state.head - pick, 2)
            if step == "send":
                await forgetful(store).send("Go", session_id=id, on_pending="close")
            elif step == "approve" and state.pending:
                await tree.send(session_id=id, decisions={state.pending[0].id: True})
            elif step == "steer":
                await tree.steer("And", session_id=id)
            elif step == "rewind":
                await tree.sessions.rewind(id, entry)
            elif step == "fork":
                id = await tree.sessions.fork(id, entry)
            log = StoredLog(store, id)
            assert (await reader.load(log)).state == whole_fold(await log.lines()).state
            assert await tree.state(id) == await Sessions(store).state(id)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(snapshot.SnapshotSchedule, "take_if_due", always)
        anyio.run(main)


async def test_readers_and_steers_of_a_warm_session_read_only_its_end():
    class Hears:
        def on_prompt(self, ctx, message):
            ctx.append("heard", len(ctx.messages))

    store = Counting()
    agent = scripted(*["ok"] * 50, middleware=[Hears()], checkpointer=store)
    for _ in range(50):
        await agent.send("Go", session_id="s")
    store.bytes_read = 0
    async with anyio.create_task_group() as tasks:
        for _ in range(4):
            tasks.start_soon(agent.state, "s")
    await agent.steer("And", session_id="s")
    assert store.bytes_read < 2000
    state = await agent.state("s")
    assert (texts(state.queued), len(state.entries("heard"))) == (["And"], 50)


async def test_a_rewind_reads_no_more_of_a_longer_log(often):
    agent = await grown(150)
    store, head = agent.checkpointer, (await agent.state("s")).head
    size, store.bytes_read = sum(map(len, await all_lines(store))), 0
    await agent.sessions.rewind("s", head - 9)
    await agent.send("Again", session_id="s")
    assert store.bytes_read < size / 4


async def test_what_has_left_the_context_leaves_the_memory():
    class Sink(MemoryCheckpointer):
        """Keeps no large entry, so that what is still in memory is the agent's."""

        async def append(self, session_id, entries, head, /):
            return await super().append(session_id, [it[:500] for it in entries], head)

    class Plain:
        model = "plain"

        async def complete(self, request, sink, /):
            return await FakeProvider(["ok"]).complete(request, sink)

    agent = Agent(Plain(), middleware=[Forgets()], checkpointer=Sink())
    await agent.send("Warm", session_id="s")
    tracemalloc.start()
    try:
        for n in range(60):
            picture = Image.from_bytes(bytes([n]) * 75_000, "image/png")
            await agent.send(UserMessage((picture,)), session_id="s")
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 15 * 100_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("store", [None, MemoryCheckpointer])
async def test_lazy_notes_are_read_from_the_log(store):
    async def keep(ctx: ToolContext, text: str):
        ctx.append("big", text, lazy=True)
        return await ctx.read("big")

    script = call("keep", text="a"), call("keep", text="b"), "ok"
    agent = scripted(*script, tools=[keep], checkpointer=store and store())
    assert (await agent.send("Go", session_id="s")).messages[-2].parts[0].value == ["a", "b"]
    if store:
        state = await agent.state("s")
        assert (state.kinds, state.entries("big")) == (["big"], [])
        assert await agent.sessions.entries("s", "big") == ["a", "b"]

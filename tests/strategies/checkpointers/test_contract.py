"""What every backend promises."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import anyio
import pytest

from lite_agent import Checkpointer, ConflictError, SessionBusyError
from lite_agent.testing import call
from tests.strategies.checkpointers.doubles import whole
from tests.support import replayed, results, scripted

on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])

IDS = [
    *["", " ", "%", "%25", ".", "..", "../x", "/", "a", "a/b", "a%2fb", "a_b", "A_B", "a\\b", "a*"],
    *["a.jsonl", "a~", "con", "\0", "a\0", "a\n", "'; --", "é", "e\u0301", "\ud800", "😀"],
    *["\ud83d\ude00", "\U0010ffff", "x" * 1000, "x" * 1000 + "\ud83d\ude00", "x" * 1000 + "😀"],
    "".join(map(chr, range(0x4E00, 0x6000))),
]
ENTRIES = [
    *["", " ", "\r", "a\r", "\u2028\x85", "\ufeff{}", "{}", "{ }", "{} ", "{\r}", "{}{}", "{", "}"],
    *['{"a":NaN}', '{"a":"\\ud800\\u0000"}', '{"a":1.50,"a":"é"}', '"quoted"', "\\", "null", "😀"],
    '{"n":1,"end":1,"entry":{}}',
    '{"deep":' + "[" * 5000 + "]" * 5000 + "}",
    '{"long":' + "9" * 5000 + "}",
]


async def test_appends_compare_the_head_across_handles(connect):
    store, other = connect(), connect()
    assert isinstance(store, Checkpointer)
    assert (await store.head("s"), await store.read("s"), await store.sessions()) == (0, [], [])
    assert await store.append("s", [], 0) == 0
    with pytest.raises(ConflictError):
        await store.append("s", [b"x"], 1)
    assert await store.sessions() == []

    assert await store.append("s", [b"1", b"2"], 0) == 2
    assert await other.append("s", [b"3"], 2) == 3
    for batch, head in [([b"x"], 0), ([b"x"], 2), ([b"x"], 4), ([b"x"], -1), ([], 2)]:
        with pytest.raises(ConflictError, match="'s'"):
            await store.append("s", batch, head)
    assert [await store.read("s", after) for after in (-1, 2, 3, 10**30)] == [
        [b"1", b"2", b"3"],
        [b"3"],
        [],
        [],
    ]

    await other.delete("s")
    await other.delete("s")
    with pytest.raises(ConflictError):
        await store.append("s", [b"late"], 3)
    assert await store.sessions() == []
    await other.append("s", [b"new"], 0)
    assert await store.read("s") == [b"new"]


@on_asyncio
async def test_entries_come_back_byte_for_byte(store):
    entries = [entry.encode() for entry in ENTRIES]
    for head, entry in enumerate(entries):
        await store.append("s", [bytearray(entry)], head)
    await store.append("s", entries, len(entries))
    assert await whole(store, "s") == entries * 2


@on_asyncio
async def test_any_string_is_an_id_and_prefixes_are_literal(store):
    for number, id in enumerate(IDS):
        await store.append(id, [b"%d" % number], 0)
    assert [await store.read(id) for id in IDS] == [[b"%d" % n] for n in range(len(IDS))]
    for prefix in [*IDS, "_", "A", "\ud83d", "x" * 999]:
        expected = [id for id in reversed(IDS) if id.startswith(prefix)]
        assert [it.id for it in await store.sessions(prefix)] == expected


@on_asyncio
async def test_the_last_written_is_listed_first(store):
    for id in "abc":
        await store.append(id, [b"1"], 0)
    await store.append("a", [b"2"], 1)
    await store.append("b", [], 1)
    first, second = await store.sessions("", 2)
    assert (first.id, second.id, await store.sessions("", 0)) == ("a", "c", [])
    assert abs(datetime.now(UTC) - first.updated_at) < timedelta(minutes=10)


@on_asyncio
async def test_a_long_log_is_read_from_anywhere(store):
    log = [b"%d " % n * (3000 if n % 400 == 7 else n % 9) for n in range(2500)]
    for head in range(0, 2500, 100):
        await store.append("s", log[head : head + 100], head)
    for after in (0, 1, 7, 8, 999, 1000, 1207, 2400, 2499):
        assert await whole(store, "s", after) == log[after:]


@pytest.mark.parametrize("connect", ["file", "sqlite", "postgres", "chunked"], indirect=True)
@on_asyncio
async def test_a_page_is_bounded_in_entries_and_in_bytes(store):
    for id, batch in [("many", [b"x"] * 500), ("big", [b"x" * 2**21])]:
        for times in range(3):
            await store.append(id, batch, times * len(batch))
    assert (len(await store.read("many")), len(await store.read("big"))) == (1000, 2)


@on_asyncio
async def test_what_a_tool_returns_is_stored_whatever_it_is(store):
    values = ["\0", "\ud800", b"\xff", float("nan"), datetime.now(UTC), "x" * 10_000_000]

    async def odd(n: int):
        return values[n]

    calls = [call("odd", n=n) for n in range(len(values))]
    agent = scripted(calls, "Done.", tools=[odd], checkpointer=store)
    live = (await agent.send("Go", session_id="s")).messages
    assert len(results(live)) == len(values)
    assert list((await replayed(agent, "s")).messages) == list(live)


def test_threads_with_loops_of_their_own_share_one_checkpointer(store):
    async def append(number):
        for turn in range(5):
            while True:
                with suppress(ConflictError):
                    batch = [b"%d %d" % (number, turn)] * 7
                    await store.append("s", batch, await store.head("s"))
                    break
        if hasattr(store, "aclose"):
            await store.aclose()

    def on_a_loop(number):
        anyio.run(append, number, backend=["asyncio", "trio"][number % 2])

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(on_a_loop, range(4)))
    log = anyio.run(whole, store, "s")
    assert log == [entry for entry in log[::7] for _ in range(7)]
    assert len(set(log)) * 7 == len(log) == 140


async def cancelled(function, steps, native):
    """Call a function, and cancel it after so many turns of the loop."""
    if native:
        task = asyncio.ensure_future(function())
        for _ in range(steps):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() or not task.exception()
        return
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(function)
        for _ in range(steps):
            await anyio.lowlevel.checkpoint()
        tasks.cancel_scope.cancel()


cancels = pytest.mark.parametrize(
    ("anyio_backend", "native"), [("asyncio", False), ("asyncio", True), ("trio", False)]
)
STEPS = [*range(10), 20, 40, 80]


@cancels
async def test_a_cancelled_append_is_whole_or_absent_when_it_returns(store, native):
    batch, head = [b"x" * 3000] * 12, await store.append("s", [b"first"], 0)
    for steps in STEPS:
        await cancelled(lambda head=head: store.append("s", batch, head), steps, native)
        gained = await whole(store, "s", head)
        assert gained in ([], batch)
        head = await store.append("s", [b"next"], head + len(gained))


@cancels
async def test_a_lock_is_released_wherever_a_cancel_falls(connect, native):
    store, other = connect(), connect()

    async def hold():
        async with store.lock("s"):
            await anyio.lowlevel.checkpoint()

    for steps in STEPS:
        await cancelled(hold, steps, native)
        async with other.lock("s"):
            pass


async def test_a_lock_excludes_runs_but_not_writers(connect):
    store, other = connect(), connect()
    async with store.lock("s"), store.lock("S"):
        await other.append("s", [b"inbox"], 0)
        await other.delete("s")
        if hasattr(store, "aclose"):
            await store.aclose()  # as another agent that shares it may
        for rival in (store, other, store):
            with pytest.raises(SessionBusyError, match="'s'"):
                async with rival.lock("s"):
                    pass
    with pytest.raises(KeyError):
        async with other.lock("s"):
            raise KeyError
    async with store.lock("s"):
        pass


async def test_tools_that_fill_the_default_threads_do_not_hold_up_storage(store):
    limiter = anyio.to_thread.current_default_thread_limiter()
    limiter.total_tokens, before = 1, limiter.total_tokens
    try:
        async with limiter, store.lock("s"):
            assert await store.append("s", [b"1"], 0) == 1
    finally:
        limiter.total_tokens = before

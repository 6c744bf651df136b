import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lite_agent import ConfigError, ConflictError, StorageError
from lite_agent.strategies import ChunkedCheckpointer, MemoryCheckpointer
from tests.strategies.checkpointers.doubles import (
    GOLDEN,
    GOLDEN_ID,
    Limited,
    assert_golden,
    whole,
    write_golden,
)
from tests.strategies.checkpointers.test_contract import cancelled
from tests.support import Lockless


def tiny(inner):
    return Limited(inner, 64, 2, 128).chunked()


def golden():
    return (GOLDEN / "chunked-v1.txt").read_bytes().split(b"\n")[:-1]


async def holding(records):
    inner = MemoryCheckpointer()
    await inner.append(GOLDEN_ID, records, 0)
    return tiny(inner)


async def test_the_layout_is_that_of_the_golden_file():
    inner = MemoryCheckpointer()
    await write_golden(tiny(inner))
    assert await inner.read(GOLDEN_ID) == golden()[:-2]  # the last two are of a batch that was cut
    await assert_golden(await holding(golden()))


batches = st.lists(st.text("a €😀+.", max_size=30).map(str.encode), min_size=1, max_size=4)


@settings(max_examples=40)
@given(st.lists(st.lists(st.tuples(batches, st.integers(1, 30)), max_size=3), max_size=4))
def test_racing_and_cancelled_batches_leave_one_whole_winner_at_most(rounds):
    async def main():
        store, log = tiny(MemoryCheckpointer()), []

        async def write(batch, steps, won, lost):
            async def append():
                try:
                    await store.append("s", batch, len(log))
                    won.append(batch)
                except ConflictError:
                    lost.append(batch)

            await cancelled(append, steps, native=False)

        for writers in rounds:
            won, lost = [], []
            async with anyio.create_task_group() as tasks:
                for batch, steps in writers:
                    tasks.start_soon(write, batch, steps, won, lost)
            assert len(won) == 1 or won == lost == []
            log += won[0] if won else []
            assert await store.head("s") == len(log)
        for after in range(len(log) + 1):
            assert await whole(store, "s", after) == log[after:]

    anyio.run(main)


async def test_a_batch_whose_first_chunks_were_deleted_is_not_committed():
    class Deleting(Lockless):
        async def append(self, session_id, entries, expected_head, /):
            if expected_head:
                await self.delete(session_id)
            return await super().append(session_id, entries, expected_head)

    store = ChunkedCheckpointer(Deleting(), max_batch_entries=1)
    with pytest.raises(ConflictError):
        await store.append("s", [b"1", b"2"], 0)
    assert await store.sessions() == []


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([b"2 anything"], "layout version 2"),
        ([b'{"v":1}'], "not written by a ChunkedCheckpointer"),
        ([b"1 0 2 . the second of two"], f"Entry 1 of session '{GOLDEN_ID}'"),
    ],
)
async def test_records_that_make_no_sense_are_named(records, message):
    with pytest.raises(StorageError, match=message):
        await (await holding(records)).read(GOLDEN_ID)


async def test_it_has_the_abilities_of_the_inner_checkpointer_and_no_others():
    class Leasing(Lockless):
        lease_seconds = 3.0

        async def lease(self, session_id, holder, /):
            return holder == "me"

        async def release(self, session_id, holder, /):
            pass

    def abilities(inner):
        return {"lock", "lease", "release", "lease_seconds"} & {*dir(ChunkedCheckpointer(inner))}

    assert abilities(Lockless()) == set()
    assert abilities(MemoryCheckpointer()) == {"lock"}
    assert abilities(Leasing()) == {"lease", "release", "lease_seconds"}
    assert not await ChunkedCheckpointer(Leasing()).lease("s", "you")


def test_limits_that_nothing_fits_are_refused():
    with pytest.raises(ConfigError, match="from 64 up"):
        ChunkedCheckpointer(MemoryCheckpointer(), max_entry_bytes=10)

import re
import threading

import anyio
import pytest

from lite_agent import ConfigError, StorageError
from lite_agent.strategies import StoreCheckpointer
from tests.strategies.checkpointers.doubles import (
    GOLDEN,
    GOLDEN_ID,
    DictStore,
    assert_golden,
    write_golden,
)
from tests.strategies.checkpointers.test_contract import cancelled


def golden():
    return DictStore({it.name: it.read_bytes() for it in (GOLDEN / "store-v1").iterdir()})


def timeless(values):
    return {key: re.sub(rb"\d{19} ", b"", value) for key, value in values.items()}


async def test_the_layout_is_that_of_the_golden_files():
    values = DictStore()
    await write_golden(StoreCheckpointer(values))
    assert timeless(values) == timeless(golden())
    await assert_golden(StoreCheckpointer(golden()))


async def test_plain_functions_are_called_off_the_loop():
    class Blocking(dict):
        load = dict.get

        def save(self, key, value):
            assert threading.current_thread() is not threading.main_thread()
            self[key] = value

    await assert_golden(StoreCheckpointer(Blocking(golden())))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda value: value[:-3], f"Entry 3 of session '{GOLDEN_ID}'"),
        (lambda value: value[3:], f"Session '{GOLDEN_ID}'.*first line"),
        (lambda value: value.replace(b"store 1", b"store 2"), "layout version 2"),
    ],
)
async def test_damage_is_named_and_changes_nothing(change, message):
    values = golden()
    [key] = values.keys() - {"lite-agent-index"}
    values[key] = change(values[key])
    store, before = StoreCheckpointer(values), dict(values)
    with pytest.raises(StorageError, match=message):
        await store.append(GOLDEN_ID, [b"x"], 2)
    assert values == before
    assert [it.id for it in await store.sessions()] == [GOLDEN_ID]


async def test_a_session_is_listed_if_its_cancelled_first_append_landed():
    for steps in range(10):
        store = StoreCheckpointer(DictStore())
        await cancelled(lambda store=store: store.append("s", [b"1"], 0), steps, native=False)
        assert len(await store.sessions()) == await store.head("s")


async def test_sessions_written_at_once_are_all_listed():
    store = StoreCheckpointer(DictStore())
    async with anyio.create_task_group() as tasks:
        for number in range(10):
            tasks.start_soon(store.append, f"s{number}", [b"1"], 0)
    assert len(await store.sessions()) == 10


def test_what_is_no_store_is_refused():
    with pytest.raises(ConfigError, match="load"):
        StoreCheckpointer({})

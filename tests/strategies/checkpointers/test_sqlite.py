import sqlite3
from contextlib import closing

import anyio
import pytest

from lite_agent import ConfigError, SessionBusyError, StorageError
from lite_agent.strategies import SQLiteCheckpointer
from tests.strategies.checkpointers.doubles import (
    GOLDEN,
    GOLDEN_ID,
    assert_golden,
    whole,
    write_golden,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "sessions.db"


def sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def dump(path):
    sql(path, "UPDATE lite_agent_sessions SET updated_ns = 1700000000000000000")
    with closing(sqlite3.connect(path)) as db:
        return "\n".join(db.iterdump()) + "\n"


async def test_the_layout_is_that_of_the_golden_file(path, tmp_path):
    golden = (GOLDEN / "sqlite-v1.sql").read_text()
    await write_golden(SQLiteCheckpointer(path))
    assert dump(path) == golden
    sql(tmp_path / "old.db", golden + "CREATE TABLE mine (a); PRAGMA user_version = 7;")
    await assert_golden(SQLiteCheckpointer(tmp_path / "old.db", integrity_check=True))


async def test_a_newer_layout_is_refused_untouched(path):
    sql(path, "CREATE TABLE lite_agent_layout (version); INSERT INTO lite_agent_layout VALUES (2)")
    before = path.read_bytes()
    with pytest.raises(StorageError, match=r"sessions\.db has layout version 2.*upgrade"):
        await SQLiteCheckpointer(path).append("s", [b"1"], 0)
    assert path.read_bytes() == before


@pytest.mark.parametrize("number", [1, 3])
async def test_a_missing_entry_is_named_and_spares_other_sessions(number, path):
    store = SQLiteCheckpointer(path)
    await write_golden(store)
    sql(path, f"DELETE FROM lite_agent_entries WHERE n = {number}")
    await store.append("other", [b"fine"], 0)
    with pytest.raises(StorageError, match=f"Entry {number} of session '{GOLDEN_ID}'"):
        await whole(store, GOLDEN_ID)
    assert await store.read("other") == [b"fine"]
    assert len(await store.sessions()) == 2


async def test_the_integrity_check_finds_damage_that_listing_never_reads(path):
    store = SQLiteCheckpointer(path)
    await store.append("s", [b"x" * 1000] * 100, 0)
    await store.aclose()
    path.write_bytes(path.read_bytes()[:-4096] + b"\xff" * 4096)
    assert len(await store.sessions()) == 1
    with pytest.raises(StorageError, match=r"integrity check|malformed"):
        await SQLiteCheckpointer(path, integrity_check=True).sessions()


async def test_a_write_waits_for_another_while_the_loop_goes_on(path):
    store = SQLiteCheckpointer(path)
    await store.append("s", [b"1"], 0)
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(store.append, "s", [b"2"], 1)
            await anyio.wait_all_tasks_blocked()
            assert await store.head("s") == 1
            other.execute("COMMIT")
    assert await store.head("s") == 2


async def test_a_link_to_the_file_shares_its_locks(path, tmp_path):
    (tmp_path / "link.db").symlink_to(path)
    async with SQLiteCheckpointer(path).lock("s"):
        with pytest.raises(SessionBusyError):
            async with SQLiteCheckpointer(tmp_path / "link.db").lock("s"):
                pass


async def test_an_empty_file_of_another_owner_is_used_as_it_is(path, monkeypatch):
    def refuse(self, mode):
        raise PermissionError("Operation not permitted")

    path.touch()
    monkeypatch.setattr(type(path), "chmod", refuse)
    assert await SQLiteCheckpointer(path).append("s", [b"1"], 0) == 1


def test_memory_is_pointed_to_its_own_checkpointer():
    with pytest.raises(ConfigError, match="MemoryCheckpointer"):
        SQLiteCheckpointer(":memory:")


@pytest.mark.parametrize("content", [b"x", b"some notes of mine, which are no database"])
async def test_a_file_that_is_no_database_is_left_as_it_is(content, tmp_path):
    (tmp_path / "notes").write_bytes(content)
    with pytest.raises(StorageError, match="not a database"):
        await SQLiteCheckpointer(tmp_path / "notes").append("s", [b"1"], 0)
    assert (tmp_path / "notes").read_bytes() == content

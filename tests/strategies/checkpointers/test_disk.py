"""What the two backends on disk have in common."""

import os

import pytest

from lite_agent import ConfigError, StorageError
from lite_agent.strategies import FileCheckpointer, SQLiteCheckpointer

pytestmark = pytest.mark.parametrize("kind", [FileCheckpointer, SQLiteCheckpointer])


@pytest.mark.parametrize("sync", [False, True])
async def test_all_that_is_created_is_private(kind, sync, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    store, before = kind("~/new/folder/it's #1?", sync=sync), os.umask(0)
    try:
        async with store.lock("s"):
            await store.append("s", [b"secret"], 0)
            modes = {(it.is_dir(), it.stat().st_mode & 0o777) for it in tmp_path.rglob("*")}
    finally:
        os.umask(before)
    assert modes == {(True, 0o700), (False, 0o600)}
    assert (tmp_path / "new/folder/it's #1?").exists()


async def test_a_relative_path_stays_where_it_was(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = kind("here")
    monkeypatch.chdir(tmp_path.parent)
    await store.append("s", [b"1"], 0)
    assert await kind(tmp_path / "here").head("s") == 1


async def test_sessions_that_come_and_go_leave_no_files(kind, tmp_path):
    store = kind(tmp_path / "store")
    for number in range(5):
        async with store.lock(f"s{number}"):
            await store.append(f"s{number}", [b"1"], 0)
            await store.delete(f"s{number}")
    await store.aclose()
    assert {it.name for it in tmp_path.rglob("*") if it.is_file()} <= {"store"}


async def test_a_path_that_cannot_work_is_named(kind, tmp_path):
    with pytest.raises(ConfigError, match="needs a path"):
        kind("")
    (tmp_path / "plain").write_text("mine")
    with pytest.raises(StorageError, match=r"session 's' in .*plain"):
        await kind(tmp_path / "plain" / "store").append("s", [b"1"], 0)
    with pytest.raises(StorageError, match=r"session 's' in .*plain"):
        await kind(tmp_path / "plain").append("s", [b"1"], 0)
    assert (tmp_path / "plain").read_text() == "mine"


@pytest.mark.parametrize("url", ["sqlite:///chat.db", "postgresql://ada:hunter2@db/chat"])
def test_a_url_is_not_taken_for_folders_to_create(kind, url):
    with pytest.raises(ConfigError, match=r"needs a path, not a \w+:// URL\.$"):
        kind(url)

import json
import shutil

import pytest

from lite_agent import StorageError
from lite_agent.strategies import FileCheckpointer
from tests.strategies.checkpointers.doubles import GOLDEN, assert_golden, whole, write_golden
from tests.strategies.checkpointers.test_contract import ENTRIES

pytestmark = pytest.mark.parametrize("anyio_backend", ["asyncio"])

NAME = "%41da%2f%c3%a9.jsonl"
LOG = [b'{"a":{"b":%d}}' % number for number in range(1, 6)]


@pytest.fixture
def store(tmp_path):
    return FileCheckpointer(tmp_path)


@pytest.fixture
async def path(store, tmp_path):
    """Session "s", in a batch of two entries and one of three."""
    await store.append("s", LOG[:2], 0)
    await store.append("s", LOG[2:], 2)
    return tmp_path / "s.jsonl"


async def test_the_layout_is_that_of_the_golden_file(store, tmp_path):
    await write_golden(store)
    assert (tmp_path / NAME).read_bytes() == (GOLDEN / "file-v1.jsonl").read_bytes()


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: data,
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: data.rstrip(),
        lambda data: data.replace(b"\n", b"\r\n")[:-1],
        lambda data: data.replace(b"\n", b" \t\n\n") + b"  ",
        lambda data: b"\n" + data,
    ],
)
async def test_a_file_that_an_editor_saved_reads_the_same(saved, store, tmp_path):
    (tmp_path / NAME).write_bytes(saved((GOLDEN / "file-v1.jsonl").read_bytes()))
    await assert_golden(store)


async def test_every_line_is_json_whatever_the_entries_are(store, tmp_path):
    await store.append("s", [entry.encode() for entry in ENTRIES], 0)
    lines = (tmp_path / "s.jsonl").read_bytes().decode().splitlines()
    parsed = [json.loads(line, parse_int=str, parse_constant=pytest.fail) for line in lines[1:]]
    assert [int(line["n"]) for line in parsed] == list(range(1, len(ENTRIES) + 1))


async def test_a_batch_torn_at_any_byte_is_dropped_whole(store, path):
    data = path.read_bytes()
    for cut in range(data.index(b'{"n":3'), len(data) - 1):
        path.write_bytes(data[:cut] + (b"\0" * 9 if cut % 7 == 0 else b""))
        assert await store.read("s") == LOG[:2]
        await store.append("s", [b"next"], 2)
        assert await store.read("s", 1) == [LOG[1], b"next"]
        assert len([json.loads(line) for line in path.read_bytes().splitlines()]) == 4


async def test_a_file_torn_in_its_first_batch_is_an_empty_session(store, path):
    data = path.read_bytes()
    for cut in [*range(0, data.index(b'{"n":2'), 7), data.index(b"\n")]:
        path.write_bytes(data[:cut])
        assert await store.read("s") == []
        await store.append("s", [b"next"], 0)
        assert await store.read("s") == [b"next"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"b":2}', b'"b":2', r"Entry 2 of session 's'.*line 3 of .*s\.jsonl"),
        (b'"b":5}', b'"b":5', "Entry 5 of session 's'"),
        (b'{"n":2,"end":2,"entry":{"a":{"b":2}}}\n', b"", "Entry 2 of session 's'.*has entry 3"),
        (b'{"n":4', b'<<<<<<< HEAD\n{"n":4', "Entry 4 of session 's'"),
        (b'"n":5,"end":5', b'"n":5,"end":6', "Entry 5 of session 's'"),
        (b'"n":5,"end":5', b'"n":2,"end":2', "Entry 5 of session 's'"),
        (b'{"layout"', b"{", "Session 's'.*first line"),
        (b'"version":1', b'"version":2', "layout version 2.*upgrade"),
    ],
)
async def test_damage_is_named_and_spares_other_sessions(old, new, message, store, path):
    damaged = path.read_bytes().replace(old, new)
    path.write_bytes(damaged)
    await store.append("other", [b"fine"], 0)
    with pytest.raises(StorageError, match=message):
        await whole(store, "s")
    assert path.read_bytes() == damaged
    assert {it.id for it in await store.sessions()} == {"s", "other"}
    assert await store.read("other") == [b"fine"]
    await store.delete("s")
    assert not path.exists()


async def test_an_append_never_cuts_away_a_damaged_end(store, path):
    damaged = path.read_bytes().replace(b'"b":5}', b'"b":5')
    path.write_bytes(damaged)
    with pytest.raises(StorageError, match="Entry 5"):
        await store.append("s", [b"next"], 2)
    assert path.read_bytes() == damaged


async def test_a_copy_is_a_session_and_other_files_are_not(store, path, tmp_path):
    shutil.copy(path, tmp_path / "copy.jsonl")
    for name in ("s.jsonl~", "s (1).jsonl", ".DS_Store", "%ff.jsonl", "x~y.jsonl"):
        (tmp_path / name).write_bytes(b"\xff")
    (tmp_path / "folder.jsonl").mkdir()
    assert {it.id for it in await store.sessions()} == {"s", "copy"}
    assert await store.read("copy") == LOG


async def test_looking_creates_nothing(tmp_path):
    store = FileCheckpointer(tmp_path / "absent")
    assert (await store.read("s"), await store.sessions()) == ([], [])
    await store.delete("s")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("shared", [1, 20, 39])
async def test_two_merged_versions_of_a_file_are_never_read_as_one(shared, store, tmp_path):
    for name, count in (("s", 40), ("t", 200)):
        for head in range(count):
            await store.append(name, [name.encode() * 500], head)
    theirs = (tmp_path / "t.jsonl").read_bytes().splitlines(keepends=True)[shared + 1 :]
    with (tmp_path / "s.jsonl").open("ab") as file:
        file.writelines(theirs)
    with pytest.raises(StorageError, match="Entry 41"):
        await whole(store, "s")

import errno
import os

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lite_agent.sdk.files.editing import edited
from lite_agent.testing import call
from tests.sdk.files.desk import both_loops


async def test_a_write_makes_folders_and_keeps_the_mode(desk):
    assert await desk.ok("write_file", path="a/b/c", content="é\r\n") == "Created a/b/c."
    path = desk.root / "a/b/c"
    assert path.read_bytes() == "é\r\n".encode()
    path.chmod(0o751)
    with path.open("rb") as reader:
        assert await desk.ok("write_file", path=str(path), content="new")
        assert reader.read() == "é\r\n".encode()  # the old file was replaced, never cut short
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o751)
    assert "not a folder" in await desk.refused("write_file", path="a/b/c/d", content="")
    assert "folder" in await desk.refused("write_file", path="new/", content="")
    assert "folder" in await desk.refused("delete_file", path="a")
    assert "does not exist" in await desk.refused("delete_file", path="absent")


async def test_a_full_disk_leaves_no_trace(desk, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    desk.put({"a": "old"})
    monkeypatch.setattr(os, "fsync", full)
    for path in ("a", "new/b"):
        assert "No space" in await desk.refused("write_file", path=path, content="new")
    assert await desk.files.undo(await desk.records()) == []


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\nc"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\nb\n", "a\r\nb", "x\r\ny", b"x\ny\n"),
        (b"a\rb\r", "a\nb", "a\nx\nb", b"a\rx\rb\r"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nB\nc\nD", b"a\r\nB\nc\r\nD\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\n", "n\na\nb\nc\n", b"n\r\na\r\nb\nc\r\nd\n"),
        (b"\xef\xbb\xbfa\n", "a", "é", b"\xef\xbb\xbf\xc3\xa9\n"),
        (b"caf\xe9 \xff", "café", "thé €", b"th\xe9 \x80 \xff"),
        (b"caf\xe9 \x81\xff", "café", "thé", b"th\xe9 \x81\xff"),
        (b"\xc3\xa9\xc3\xa9 a \xff", "a", "b", b"\xc3\xa9\xc3\xa9 b \xff"),
        (b"\xff\xfe", "", "é", b"\xff\xfe\xe9\0"),
        (b"\xfe\xff\0a\0\r\0\n", "a", "b\nc", b"\xfe\xff\0b\0\r\0\n\0c\0\r\0\n"),
        (b"", "", "a", b"a"),
    ],
)
async def test_an_edit_changes_no_other_byte(desk, before, old, new, after):
    desk.put({"a": before})
    (desk.root / "a").chmod(0o700)
    assert await desk.ok("edit_file", path="a", old_text=old, new_text=new)
    assert (desk.root / "a").read_bytes() == after
    assert (desk.root / "a").stat().st_mode & 0o777 == 0o700


PIECES = st.lists(st.sampled_from([b"a", b"\r", b"\n", b"\r\n", b"\xe9", b"\xc3\xa9"]), max_size=9)


@given(PIECES, PIECES)
def test_an_edit_finds_its_place_among_any_line_ends(head, tail):
    head, tail = b"".join(head), b"".join(tail)
    assert edited(head + b"X\r\nY" + tail, "a", "X\nY", "Z", None)[0] == head + b"Z" + tail


async def test_an_edit_in_a_named_encoding(desk):
    desk.put({"a": "да нет".encode("koi8-r")})
    await desk.ok("edit_file", path="a", old_text="нет", new_text="да", encoding="koi8-r")
    assert (desk.root / "a").read_bytes() == "да да".encode("koi8-r")
    desk.put({"mixed": "é a\n".encode() + b"\xff"})
    await desk.ok("edit_file", path="mixed", old_text="é a", new_text="é è", encoding="utf-8")
    assert (desk.root / "mixed").read_bytes() == "é è\n".encode() + b"\xff"


@pytest.mark.parametrize(
    ("content", "old", "new", "reason"),
    [
        (b"a\r\nb\na\nb", "a\nb", "x", "at lines 1, 3."),
        (b"aaa", "aa", "x", "more than once"),
        (b"a", "b", "x", "is not in"),
        (b"a", "", "x", "is empty"),
        (b"a", "a", "a", "the same"),
        (b"\xc3\xa9 a\n\xff", "a", "é", "partly UTF-8"),
        (b"caf\xe9", "caf", "日", "has no '日'"),
        (b"\xff\xfea\0b", "a", "x", "would damage"),
    ],
)
async def test_an_edit_in_doubt_is_an_error(desk, content, old, new, reason):
    desk.put({"a": content})
    assert reason in await desk.refused("edit_file", path="a", old_text=old, new_text=new)


@both_loops
async def test_runs_that_share_the_tools_lose_no_edit(desk):
    desk.put({"a": "abcdef"})
    async with anyio.create_task_group() as group:
        for letter in "abcdef":
            edit = call("edit_file", path="a", old_text=letter, new_text=letter.upper())
            group.start_soon(desk.agent(edit, "Done.").send, "Go.")
    assert (desk.root / "a").read_text() == "ABCDEF"


async def test_a_file_saved_while_the_record_is_stored_is_not_overwritten(desk):
    append = desk.store.append

    async def saving(session_id, entries, *rest, **options):
        if any(b"files.undo" in it for it in entries):
            desk.put({"a": "the user's"})
        return await append(session_id, entries, *rest, **options)

    desk.put({"a": "old"})
    desk.store.append = saving
    (result,) = await desk.many([call("edit_file", path="a", old_text="old", new_text="new")])
    assert "has just changed" in result.text
    assert (desk.root / "a").read_text() == "the user's"

import os
import random
import subprocess
import sys
import tracemalloc

import pytest

from lite_agent import Image
from lite_agent.sdk.files import FileError, reading
from lite_agent.testing import call


async def test_a_page_is_numbered_and_says_how_to_go_on(desk):
    desk.put({"a": "one\r\ntwo\nthree\rfour", "empty": ""})
    page = await desk.ok("read_file", path="a", offset=2, limit=2)
    assert page == "2\ttwo\n3\tthree\n[There is more. Go on with offset=4.]"
    assert await desk.ok("read_file", path="a", offset=4) == "4\tfour"
    assert "ends at line 4" in await desk.refused("read_file", path="a", offset=5)
    assert "before column 9" in await desk.refused("read_file", path="a", column=9)
    assert "limit must be 1" in await desk.refused("read_file", path="a", limit=0)
    assert "empty" in await desk.ok("read_file", path="empty")


async def test_the_pages_add_up_to_the_file(desk, monkeypatch):
    monkeypatch.setattr(reading, "PAGE_CHARACTERS", 7)
    monkeypatch.setattr(reading, "_SKIP", 5)
    chance = random.Random(1)
    for _ in range(30):
        text = "".join(chance.choices(["a", "é", "\n", "x" * 7], k=chance.randrange(12)))
        desk.put({"a": text.replace("\n", "\r\n")})
        whole, at, limit = "", reading.Position(1), chance.randint(1, 3)
        while at:
            page = await desk.files.operations.read("a", at.line, limit, at.column)
            assert len(page.text) <= 7 and page.text.count("\n") <= limit
            whole, at = whole + page.text, page.next
        assert whole == text


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
async def test_usual_encodings_need_no_name(desk, codec):
    desk.put({"a": "café €\r\n".encode(codec)})
    page = await desk.ok("read_file", path="a")
    assert page.split("\n")[0] == "1\tcafé €"
    assert ("Not UTF-8" in page) == (codec == "cp1252")


async def test_a_line_that_is_not_utf8_leaves_the_others_as_they_are(desk):
    desk.put({"a": "日本語\n".encode() * 5000 + "señor\n".encode("cp1252")})
    assert (await desk.ok("read_file", path="a", offset=5000)).startswith(
        "5000\t日本語\n5001\tseñor"
    )
    assert await desk.ok("grep", pattern="señor") == "a:5001:señor"


async def test_any_other_encoding_can_be_named(desk):
    desk.put({"a": "日本語".encode("shift_jis")})
    assert await desk.ok("read_file", path="a", encoding="sjis") == "1\t日本語"
    assert "not an encoding" in await desk.refused("read_file", path="a", encoding="zlib")


async def test_an_image_is_known_by_its_content(desk):
    png = b"\x89PNG\r\n\x1a\n\0\0"
    desk.put({"a.dat": png, "text.png": "words", "big.png": png + bytes(reading.MAX_IMAGE)})
    (result,) = await desk.many([call("read_file", path="a.dat")])
    assert result.content == (Image.from_bytes(png, "image/png", "a.dat"),)
    assert await desk.ok("read_file", path="text.png") == "1\twords"
    assert "the limit is" in await desk.refused("read_file", path="big.png")


async def test_what_is_not_text_is_refused(desk):
    desk.put({"binary": b"a\0b", "folder/a": ""})
    os.mkfifo(desk.root / "pipe")
    for name, reason in {"binary": "binary", "folder": "a folder", "pipe": "a pipe"}.items():
        assert reason in await desk.refused("read_file", path=name)
        assert reason in await desk.refused("edit_file", path=name, old_text="a", new_text="b")
    assert "a pipe" in await desk.refused("write_file", path="pipe", content="")
    assert "does not exist" in await desk.refused("read_file", path="absent")


async def test_memory_does_not_grow_with_a_line(desk):
    desk.put({"a": b"x" * 30_000_000 + b"needle\nlast"})
    await desk.ok("grep", pattern="x", path=".", glob="none")  # its imports
    tracemalloc.start()
    try:
        assert (await desk.ok("read_file", path="a")).endswith("offset=1, column=50001.]")
        assert await desk.ok("read_file", path="a", offset=2) == "2\tlast"
        assert await desk.ok("grep", pattern="needle") == f"a:1:…{'x' * 294}needle"
        assert tracemalloc.get_traced_memory()[1] < 15_000_000
    finally:
        tracemalloc.stop()


async def test_stat_and_exists(desk):
    desk.put({"d/a": "abc"})
    operations = desk.files.operations
    found = await operations.stat("d/../d/a")
    assert (found.path, found.kind, found.size) == ("d/a", "file", 3)
    assert (await operations.stat(".")).kind == "folder"
    assert [await operations.exists(it) for it in ("d", "d/b", "d/a/c")] == [True, False, False]
    with pytest.raises(FileError, match="outside"):
        await operations.exists("..")


PEAK = """
import re, sys, anyio
from lite_agent import Agent
from lite_agent.sdk.files import Files
from lite_agent.testing import FakeProvider, call

calls = [call("read_file", path="a", offset=2), call("grep", pattern="needle")]
agent = Agent(FakeProvider([*calls, "Done."]), tools=Files(sys.argv[1]).tools)
result = anyio.run(lambda: agent.send("Go."))
assert [it.text for it in result.messages if it.role == "tool"] == ["2\\tneedle", "a:2:needle"]
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_line_of_a_gigabyte_takes_a_process_under_100_mb(desk):
    path = desk.root / "a"
    try:
        with path.open("wb") as file:
            file.writelines([b"x" * 1_000_000] * 1000 + [b"\nneedle\n"])
        kilobytes = int(subprocess.check_output([sys.executable, "-c", PEAK, desk.root]))
    finally:
        path.unlink()
    print(kilobytes, "kB")
    assert kilobytes * 1024 < 100_000_000

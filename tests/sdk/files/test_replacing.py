"""`write_file` over a file that is there."""

import json
import os
from pathlib import Path

import pytest

from lite_agent import Agent
from lite_agent.codemode import CodeMode
from lite_agent.codemode.capabilities import file_capability
from lite_agent.testing import FakeProvider, call
from tests.sdk.files.desk import both_loops
from tests.support import results


@both_loops
@pytest.mark.parametrize("start", ["one\n", "x" * (1 << 20) + "\n"], ids=["small", "large"])
async def test_a_change_since_the_read_is_not_replaced_or_deleted(desk, start):
    desk.put({"a": start})
    await desk.ok("read_file", path="a")
    desk.put({"a": start + "the user's\n"})
    assert "has changed" in await desk.refused("write_file", path="./a", content="two\n")
    assert "has changed" in await desk.refused("delete_file", path="a")


async def test_it_has_to_be_read_again_to_its_end(desk):
    await desk.ok("write_file", path="a", content="1\n2\n")
    desk.put({"a": "1\n2\n3\n"})
    await desk.ok("edit_file", path="a", old_text="1", new_text="one")
    await desk.ok("read_file", path="a", offset=3)
    assert "from line 1" in await desk.refused("write_file", path="a", content="")
    await desk.ok("read_file", path="a", limit=2)
    assert "from line 3" in await desk.refused("write_file", path="a", content="")
    await desk.ok("read_file", path="a", offset=3)
    await desk.ok("write_file", path="a", content="")


async def test_the_models_own_changes_and_a_save_that_changes_nothing_pass(desk):
    desk.put({"a": "1\n2\n"})
    await desk.ok("read_file", path="a", limit=1)
    desk.put({"a": "1\n2\n"})
    await desk.ok("edit_file", path="a", old_text="1", new_text="one")
    await desk.ok("write_file", path="a", content="3")
    await desk.ok("write_file", path="a", content="4")
    (desk.root / "a").unlink()
    assert await desk.ok("write_file", path="a", content="5") == "Created a."


async def test_a_program_is_held_to_it_too(desk):
    def save() -> None:
        desk.put({"a": "the user's"})

    desk.put({"a": "one"})
    code = "await file.read(path='a')\nawait save()\nawait file.write(path='a', content='two')"
    model = FakeProvider([call("run_code", code=code), "Done."])
    async with Agent(model, tools=[CodeMode([file_capability(desk.files), save])]) as agent:
        assert "has changed" in results((await agent.send("Go.")).messages)[0].text
    assert (desk.root / "a").read_text() == "the user's"


async def test_the_notes_are_those_of_the_golden_file(desk):
    desk.put({"a": "a"})
    await desk.ok("read_file", path="a", encoding="cp1251")
    desk.put({"a": "a\nb"})
    await desk.ok("read_file", path="a", limit=1)
    await desk.ok("read_file", path="a", offset=2)
    await desk.ok("delete_file", path="a")
    first, second, _, last = (await desk.agent().state("s")).entries("files.seen.v1")
    golden = (Path(__file__).parents[2] / "golden" / "files-seen-v1.json").read_text()
    assert [first, second, last] == json.loads(golden.replace("/tmp/workspace", str(desk.root)))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
async def test_it_keeps_its_encoding_bom_and_line_ends(desk, codec, end):
    desk.put({"a": f"café{end}".encode(codec)})
    await desk.ok("write_file", path="a", content="thé\n5 €\nend")
    assert (desk.root / "a").read_bytes() == f"thé{end}5 €{end}end".encode(codec)


async def test_it_keeps_its_extended_attributes(desk):
    desk.put({"a": "one"})
    try:
        os.setxattr(desk.root / "a", "user.tag", b"red")
    except (AttributeError, OSError):
        pytest.skip("this file system has no extended attributes")
    await desk.ok("write_file", path="a", content="two")
    assert os.getxattr(desk.root / "a", "user.tag") == b"red"


async def test_a_bom_and_line_ends_that_the_model_gives_are_not_doubled(desk):
    desk.put({"a": "\ufeffa\r\n"})
    await desk.ok("write_file", path="a", content="\ufeffb\r\nc\n")
    assert (desk.root / "a").read_bytes() == "\ufeffb\r\nc\r\n".encode()


@pytest.mark.parametrize("codec", ["cp1251", "utf-16-le"])
async def test_a_form_that_cannot_be_kept_is_refused_until_it_is_named(desk, codec):
    desk.put({"a": "чай\n".encode(codec)})
    assert "true encoding" in await desk.refused("write_file", path="a", content="кофе\n")
    await desk.ok("read_file", path="a", encoding=codec)
    await desk.ok("write_file", path="a", content="кофе\n")
    assert (desk.root / "a").read_bytes() == "кофе\n".encode(codec)

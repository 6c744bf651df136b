"""Listing a session's programs: whose they are, and the files that capabilities wrote for them."""

import json
import shutil
from itertools import repeat
from pathlib import Path

import pytest

from lite_agent import Agent, StorageError, ToolContext
from lite_agent.codemode import CodeMode, executions
from lite_agent.codemode.capabilities import browser_capability, file_capability, pdf_capability
from lite_agent.sdk import Subagents
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import FakeProvider, call
from tests.codemode.capabilities.support import Site, resolver
from tests.codemode.running import Heard, Shop, approve, coder, run, writer
from tests.components import missing

GOLDEN = Path(__file__).parents[1] / "golden" / "codemode-files-v1.jsonl"


@pytest.fixture
def anyio_backend():
    return "asyncio"


def parent(tools, *script, layers=()):
    model = FakeProvider([*script, "Done."])
    return Agent(model, tools=tools, middleware=layers, checkpointer=MemoryCheckpointer())


def contents(execution):
    return [(it.path, it.content) for it in execution.files]


async def test_the_programs_of_subagents_follow_and_say_whose_they_are(tmp_path):
    inner = coder([file_capability(tmp_path)]).as_tool("inner", "Codes.")
    middle = parent([inner], call("inner", prompt="await file.write('a', 'deep')"))
    tools, heard = [CodeMode(), inner, middle.as_tool("middle", "Hands on.")], Heard()
    script = [call("inner", prompt="1 / 0"), call("middle", prompt="Go.")]
    async with parent(tools, *script, call("run_code", code="print(1)"), layers=[heard]) as agent:
        await run(agent, "Go.")
        own, child, grandchild = executions(await agent.state("s"))
    ids = [it.agent_id for it in heard.events if getattr(it, "name", "") == "code_start"]
    outer = next(it.agent_id for it in heard.events if str(it.agent_id).startswith("middle:"))
    assert (own.subagent, own.output) == (None, "1\n")
    assert (f"inner:{child.subagent}", child.status) == (ids[0], "error")
    assert grandchild.subagent == f"{outer.partition(':')[2]}/{ids[1].partition(':')[2]}"
    assert (contents(grandchild), own.files) == ([("a", b"deep")], ())


async def test_a_tool_sees_the_programs_of_the_sdks_subagents():
    def count(ctx: ToolContext) -> list[str]:
        return [f"{it.subagent} {it.output}" for it in executions(ctx)]

    subagents = Subagents(FakeProvider(repeat(writer)), [CodeMode()])
    batch = [{"prompt": "print(1)"}, {"prompt": "print(2)"}]
    async with parent(
        [*subagents.tools, count], call("agent", batch=batch), call("count")
    ) as agent:
        messages = (await agent.send("Go.", session_id="s")).messages
    listed = sorted(it.split() for it in messages[-2].parts[0].value)
    assert [output for _, output in listed] == ["1", "2"]
    assert all(id in messages[2].text for id, _ in listed)


async def test_a_subagents_program_is_listed_once_across_a_wait():
    child = coder(Shop().tools, ask=["pay"]).as_tool("child", "Codes.")
    async with parent([child], call("child", prompt="await pay(1)")) as agent:
        waiting = await agent.send("Go.", session_id="s")
        assert [it.status for it in executions(await agent.state("s"))] == ["unfinished"]
        await approve(agent, waiting)
        assert [it.status for it in executions(await agent.state("s"))] == ["ok"]


async def test_files_are_listed_as_the_program_left_them(tmp_path):
    program = f"""
await file.write("./docs/a.txt", "one two")
await file.edit({str(tmp_path / "docs/a.txt")!r}, "two", "é")
await file.write("draft", "x")
await file.delete("draft")
with open("own", "w") as own:
    own.write("mine")
await file.write("../outside", "x")
"""
    async with coder([file_capability(tmp_path)]) as agent:
        assert "outside the workspace" in await run(agent, program)
        await run(agent, "await file.read('docs/a.txt')")
        await run(agent, "await file.write('docs/a.txt', '')")
        first, second, third = executions(await agent.state("s"))
    assert contents(first) == [("docs/a.txt", "one é".encode()), ("own", b"mine")]
    assert (contents(second), contents(third)) == ([], [("docs/a.txt", b"")])


@pytest.mark.slow
async def test_a_pdf_and_a_screenshot_are_listed(tmp_path):
    if not shutil.which("chromium"):
        missing("chromium is not on PATH")
    with Site() as site:
        site.html("/", "Tea")
        browser = browser_capability(
            tmp_path, allow_domains=["*.test", site.address], resolver=resolver
        )
        program = f"await pdf.create('# Tea', 'a.pdf')\nawait browser.open({site.url!r})\n"
        async with coder([pdf_capability(tmp_path), browser]) as agent:
            await run(agent, program + "await browser.screenshot('a.png')")
            (execution,) = executions(await agent.state("s"))
    assert contents(execution) == [(it, (tmp_path / it).read_bytes()) for it in ("a.pdf", "a.png")]


async def test_a_file_outlives_a_restart_and_is_listed_meanwhile(tmp_path):
    store, tools = MemoryCheckpointer(), [file_capability(tmp_path), *Shop().tools]
    async with coder(tools, store=store, ask=["pay"]) as agent:
        waiting = await agent.send("await file.write('a', '1')\nawait pay(1)", session_id="s")
    async with coder(tools, store=store, ask=["pay"]) as agent:
        (before,) = executions(await agent.state("s"))
        await approve(agent, waiting)
        (after,) = executions(await agent.state("s"))
    assert (before.status, after.status) == ("unfinished", "ok")
    assert contents(before) == contents(after) == [("a", b"1")]


async def test_what_is_kept_is_bounded_for_each_execution(tmp_path, monkeypatch):
    monkeypatch.setattr("lite_agent.codemode.written.MAX_FILE_BYTES", 5)
    async with coder([file_capability(tmp_path)]) as agent:
        await run(agent, "for it in ['abc', 'def', 'gh']:\n    await file.write(it, it)")
        await run(agent, "await file.write('next', '12345')")
        first, second = executions(await agent.state("s"))
    assert contents(first) == [("abc", b"abc"), ("def", None), ("gh", b"gh")]
    assert (first.files[1].size, contents(second)) == (3, [("next", b"12345")])


async def test_a_call_outside_any_program_is_not_kept(tmp_path):
    write = file_capability(tmp_path).functions["write"]
    script = [call("run_code", code="1"), call("write_file", path="a", content="x")]
    async with parent([CodeMode(), write], *script) as agent:
        await run(agent, "Go.")
        state = await agent.state("s")
    assert (tmp_path / "a").exists() and not state.entries("codemode.file")


async def golden(edit=lambda line: line):
    store = MemoryCheckpointer()
    await store.append("s", list(map(edit, GOLDEN.read_bytes().splitlines())), 0)
    return await Agent(FakeProvider(), checkpointer=store).state("s")


async def test_version_1_of_the_files_is_read_and_a_later_one_is_refused():
    assert contents(executions(await golden())[0]) == [("a.csv", b"1,2")]

    def later(line):
        entry = json.loads(line)
        if entry.get("name") == "codemode.file":
            entry["data"]["v"] = 2
        return json.dumps(entry).encode()

    with pytest.raises(StorageError, match="version 2"):
        executions(await golden(later))

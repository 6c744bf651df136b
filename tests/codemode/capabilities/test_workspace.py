"""`file`, `shell` and `tasks`, and the rules on the SDK's tools."""

import pytest

from lite_agent import ToolError
from lite_agent.codemode.capabilities import (
    file,
    file_capability,
    shell_capability,
    tasks_capability,
)
from lite_agent.sdk import Files, Shell, Tasks
from lite_agent.strategies import NoSandbox, Policy, SandboxSettings, bash_command, file_path
from tests.codemode.capabilities.support import agent_for, gated


@pytest.fixture
def files(tmp_path):
    (tmp_path / "secret").mkdir()
    (tmp_path / "secret/key.txt").write_text("tea secret\n")
    (tmp_path / "a.txt").write_text("tea\nmilk\n")
    return file_capability(tmp_path)


async def test_results_are_data(files):
    assert await files.call("write", path="d/b.txt", content="one\ntwo\n") is True
    assert await files.call("edit", path="d/b.txt", old_text="two", new_text="2") == 2
    assert await files.call("read", path="d/b.txt") == "one\n2\n"
    assert await files.call("glob", pattern="d/*") == ["d/b.txt"]
    assert await files.call("grep", pattern="^2") == [{"path": "d/b.txt", "line": 2, "text": "2"}]
    assert [(it["path"], it["size"]) for it in await files.call("ls", path="d")] == [("d/b.txt", 6)]
    assert (await files.call("stat", path="d"))["kind"] == "folder"
    await files.call("delete", path="d/b.txt")
    assert await files.call("exists", path="d/b.txt") is False
    with pytest.raises(ToolError, match="does not exist"):
        await files.call("stat", path="d/b.txt")


async def test_a_read_is_whole_or_refused(files, tmp_path, monkeypatch):
    lines = ["x" * 120_000 + "\n", *(f"{n}\n" for n in range(20_000))]
    (tmp_path / "big").write_text("".join(lines))
    assert await files.call("read", path="big") == "".join(lines)
    assert await files.call("read", path="big", limit=2) == "".join(lines[:2])
    assert await files.call("read", path="big", offset=5, limit=15_000) == "".join(lines[4:15_004])
    monkeypatch.setattr(file, "MAX_CHARACTERS", 100_000)
    with pytest.raises(ToolError, match="in parts"):
        await files.call("read", path="big")


async def test_a_search_is_cut_only_on_request(files, monkeypatch):
    monkeypatch.setattr(file, "MAX_RESULTS", 1)
    assert await files.call("glob", pattern="**", limit=1) == ["a.txt"]
    with pytest.raises(ToolError, match="Narrow"):
        await files.call("glob", pattern="**")


CALLS = [
    ("read", "read_file", {}),
    ("stat", "read_file", {}),
    ("exists", "read_file", {}),
    ("write", "write_file", {"content": ""}),
    ("edit", "edit_file", {"old_text": "tea", "new_text": ""}),
    ("delete", "delete_file", {}),
    ("ls", "glob", {}),
    ("glob", "glob", {"pattern": "*"}),
    ("grep", "grep", {"pattern": "tea"}),
]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(("function", "name", "more"), CALLS)
async def test_rules_on_names_and_paths_hold(files, tmp_path, function, name, more):
    more = {"path": "secret" if name == "glob" else "secret/key.txt", **more}
    for rules in ({"deny": [name]}, {"rules": [file_path("./secret", "deny")]}):
        result = await gated(files, function, policy=Policy(**rules, default="allow"), **more)
        assert result.is_error and "denied" in result.text
    assert (tmp_path / "secret/key.txt").read_text() == "tea secret\n"
    only = Policy.strict(rules=[file_path("secret/**", "allow"), file_path("secret", "allow")])
    assert not (await gated(files, function, policy=only, **more)).is_error


async def test_guarded_paths_are_left_out(files):
    policy = Policy(rules=[file_path("secret", "deny", tool="read_file")], default="allow")
    assert (await gated(files, "glob", policy=policy, pattern="**")).value == ["a.txt"]
    for function, arguments in (("grep", {"pattern": "tea"}), ("ls", {})):
        found = await gated(files, function, policy=policy, **arguments)
        assert [it["path"] for it in found.value] == ["a.txt"]


async def test_a_look_is_asked_about_once(files):
    agent = agent_for(files, "exists", policy=Policy(default="ask"), path="a.txt")
    (pending,) = (await agent.send("Go.", session_id="s")).pending
    run = await agent.send(session_id="s", decisions={pending.id: True})
    assert (pending.call.name, run.messages[-2].parts[0].value) == ("read_file", True)


async def test_a_change_can_be_undone(files, tmp_path):
    agent = agent_for(files, "write", path="a.txt", content="gone")
    await agent.send("Go.", session_id="s")
    assert await Files(tmp_path).undo((await agent.state("s")).entries(Files.UNDO)) == ["a.txt"]
    assert (tmp_path / "a.txt").read_text() == "tea\nmilk\n"


async def test_commands_give_their_exit_code_and_obey_rules(tmp_path):
    shell = shell_capability(Shell(tmp_path, NoSandbox(SandboxSettings(workdir=tmp_path))))
    policy = Policy(rules=[bash_command("touch *", "deny")], default="allow")
    ran = await gated(shell, "exec", policy=policy, command="echo hi; exit 3")
    assert (ran.value["exit_code"], ran.value["output"]) == (3, "hi\n")
    refused = await gated(shell, "exec", policy=policy, command="echo hi && touch made")
    assert "denied" in refused.text and not (tmp_path / "made").exists()


async def test_tasks_are_those_of_the_sdk(tmp_path):
    shared = Tasks(tmp_path / "tasks.json")
    tasks = tasks_capability(shared)
    made = await tasks.call("create", subject="Tea")
    await tasks.call("update", id=made["id"], status="completed")
    assert [(it.subject, it.status) for it in await shared.store.read()] == [("Tea", "completed")]
    assert (await tasks.call("list"))["total"] == 1

import json
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lite_agent import Agent
from lite_agent.sdk import Files, UndoError
from lite_agent.sdk.files import changing
from lite_agent.strategies import FileCheckpointer
from lite_agent.testing import FakeProvider, call
from tests.sdk.files.desk import Desk, both_loops, snapshot

GOLDEN = Path(__file__).parents[2] / "golden" / "files-undo-v1.json"
LARGE = bytes(range(256)) * 200


async def change_all(desk):
    desk.put({"edited": b"caf\xe9\r\n", "large": LARGE, "run.sh": "exit"})
    for name, mode in {"edited": 0o644, "large": 0o600, "run.sh": 0o755}.items():
        (desk.root / name).chmod(mode)
    (desk.root / "link").symlink_to("edited")
    first = snapshot(desk.root)
    results = await desk.many(
        [
            call("edit_file", path="edited", old_text="caf", new_text="th"),
            call("edit_file", path="edited", old_text="th", new_text="bl"),
            call("write_file", path="large", content="small"),
            call("delete_file", path="run.sh"),
            call("delete_file", path="link"),
            call("write_file", path="link/b/new", content="new"),
        ]
    )
    assert not any(it.is_error for it in results)
    return first, await desk.records()


@both_loops
async def test_undo_restores_every_byte_and_can_be_repeated(desk):
    first, records = await change_all(desk)
    assert await desk.files.undo(records) == ["link/b/new", "link", "run.sh", "large", "edited"]
    assert snapshot(desk.root) == first
    assert await desk.files.undo(records) == []
    assert snapshot(desk.root) == first
    kept = snapshot(desk.root.parent / "home")
    assert sorted(kept[it][0] & 0o777 for it in kept if it.startswith("undo")) == [0o600, 0o700]


async def test_the_stored_form_is_the_golden_one(desk, monkeypatch):
    monkeypatch.setattr(changing.secrets, "token_hex", lambda size: "0123456789abcdef")
    monkeypatch.setattr(changing, "time", lambda: 1700000000.5)
    first, records = await change_all(desk)
    golden = json.loads(GOLDEN.read_text())
    assert {Files.UNDO: records} == golden
    await desk.files.undo(golden[Files.UNDO])
    assert snapshot(desk.root) == first


@pytest.mark.parametrize("seed", range(5))
async def test_any_tail_can_be_undone_between_any_changes(desk, seed):
    chance, marks = random.Random(seed), []
    desk.put({"a": "first", "d/e": "first"})
    for _ in range(14):
        if marks and chance.random() < 0.25:
            index = chance.randrange(len(marks))
            count, tree = marks[index]
            del marks[index + 1 :]
            await desk.files.undo((await desk.records())[count:])
            assert snapshot(desk.root) == tree
            continue
        marks.append((len(await desk.records()), snapshot(desk.root)))
        path = chance.choice(["a", "a", "a/b", "a/b/c", "d/e"])
        write = call("write_file", path=path, content=chance.choice("xy"))
        await desk.many([chance.choice([write, call("delete_file", path=path)])])
    await desk.files.undo(await desk.records())
    assert snapshot(desk.root) == marks[0][1]


async def test_what_someone_else_changed_stops_all_of_it(desk):
    first, records = await change_all(desk)
    desk.put({"edited": "mine", "run.sh": "mine"})
    (desk.root / "large").chmod(0o644)
    before = snapshot(desk.root)
    with pytest.raises(UndoError, match="'edited': someone else") as caught:
        await desk.files.undo(records)
    assert set(caught.value.paths) == {"edited", "run.sh", "large"}
    assert snapshot(desk.root) == before
    await desk.files.undo(records, force=True)
    assert snapshot(desk.root) == first


async def test_a_change_by_someone_else_between_two_of_ours_is_kept(desk):
    await desk.ok("write_file", path="d/a", content="one")
    desk.put({"d/a": "one, mine", "d/mine": ""})
    await desk.ok("edit_file", path="d/a", old_text="one", new_text="two")
    records = await desk.records()
    with pytest.raises(UndoError):
        await desk.files.undo(records)
    await desk.files.undo(records[1:])
    assert (desk.root / "d/a").read_text() == "one, mine"
    await desk.files.undo(records, force=True)
    assert set(snapshot(desk.root)) == {"d", "d/mine"}


@pytest.mark.parametrize("fault", ["copy", "folder"])
async def test_force_does_not_begin_what_it_cannot_finish(desk, fault):
    _, records = await change_all(desk)
    if fault == "copy":
        next((desk.root.parent / "home/undo").iterdir()).write_text("damaged")
    else:
        desk.put({"link/mine": ""})
    before = snapshot(desk.root)
    with pytest.raises(UndoError, match=fault):
        await desk.files.undo(records, force=True)
    assert snapshot(desk.root) == before


async def test_forged_records_write_nothing(desk):
    desk.put({"a": "old", "../other/key": ""})
    await desk.ok("delete_file", path="a")
    (real,) = await desk.records()
    (desk.root / "out").symlink_to("../other")
    paths = ["../other/key", f"{desk.root.parent}/other/key", "out/key", "a\0", "", ".git/config"]
    forgeries = [
        *([real | {"path": it}] for it in [*paths, ".lite-agent/permissions.json", "\ud800"]),
        [real | {"before": {"link": "../other"}}, real | {"path": "a/key"}],
        [real | {"before": {"sha256": "../../other/key"}}],
        [real | {"before": real["before"] | {"mode": 0o4755}}],
        [real | {"folders": ["elsewhere"]}],
        [real | {"id": "/../../x"}],
        [real, real | {"v": 2}],
        [None],
    ]
    before = snapshot(desk.root.parent)
    for records in forgeries:
        with pytest.raises(UndoError, match="Nothing was undone"):
            await desk.files.undo(records, force=True)
        assert snapshot(desk.root.parent) == before


async def test_a_subagent_records_in_the_log_of_the_root(desk):
    class Root:
        def before_agent(self, ctx):
            roots.append(ctx)
            ctx.scratch["root_context"] = roots[0]

    roots, desk.middleware = [], [Root()]
    child = desk.agent(call("write_file", path="a", content=""), "Done.").as_tool("child", "Helps.")
    model = FakeProvider([call("child", prompt="Go."), "Done."])
    parent = Agent(model, tools=[child], middleware=[Root()], checkpointer=desk.store)
    await parent.send("Go.", session_id="s")
    assert await desk.files.undo(await desk.records()) == ["a"]


async def test_undo_can_be_switched_off(desk):
    desk = Desk(desk.root, undo=False)
    desk.put({"a": LARGE})
    await desk.ok("delete_file", path="a")
    assert await desk.records() == [] and set(snapshot(desk.root.parent)) == {"work"}


KILLED = """
import os, sys, anyio
from lite_agent import Agent
from lite_agent.sdk.files import Files
from lite_agent.strategies import FileCheckpointer
from lite_agent.testing import FakeProvider, call

def replace(draft, name, real=os.replace, **folders):
    if name != "b":
        return real(draft, name, **folders)
    os.kill(os.getpid(), 9)

os.replace = replace
model = FakeProvider([[call("write_file", path=it, content="new") for it in ("a", "d/b")]])
agent = Agent(model, tools=Files(sys.argv[1]).tools, checkpointer=FileCheckpointer(sys.argv[2]))
anyio.run(lambda: agent.send("Go.", session_id="s"))
"""


async def test_records_outlive_a_kill_in_the_middle_of_a_write(desk, tmp_path):
    desk.put({"a": LARGE})
    first = snapshot(desk.root)
    done = subprocess.run([sys.executable, "-c", KILLED, desk.root, tmp_path / "log"])
    assert done.returncode == -signal.SIGKILL
    assert len(snapshot(desk.root)) == 3  # a, d, and the draft of d/b
    desk.store = FileCheckpointer(tmp_path / "log")
    assert await desk.files.undo(await desk.records()) == ["a"]
    assert snapshot(desk.root) == first
    await desk.store.aclose()

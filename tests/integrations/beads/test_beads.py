"""The real `bd`, on a stand-in for Dolt. `test_live` runs it on Dolt itself."""

import os
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

from lite_agent import Agent
from lite_agent.codemode import CodeMode
from lite_agent.codemode.capabilities import tasks_capability
from lite_agent.core import ConfigError, StorageError
from lite_agent.integrations.beads import Beads
from lite_agent.sdk import Tasks
from lite_agent.sdk.tasks import TaskChange, TaskError
from lite_agent.testing import FakeProvider

slow = pytest.mark.slow


def exchanges(server):
    return [it for it in server.calls if it in ("PULL", "PUSH")]


async def life_of_two_tasks(store):
    first = await store.create("--help", "-", ())
    second = await store.create("-x; $(touch y) 'é😀", "@file\r\n--stdin \n", [first.id])
    assert (first.subject, first.description) == ("--help", "-")
    assert (second.subject, second.description) == ("-x; $(touch y) 'é😀", "@file\r\n--stdin \n")
    assert second.blocked_by == (first.id,)
    assert list(await store.read()) == [first, second]
    done = await store.update(
        first.id, TaskChange(subject="-f", description="", status="completed")
    )
    assert (done.subject, done.description, done.status) == ("-f", "", "completed")
    return first.id, second.id


@slow
async def test_tasks_are_issues_and_their_text_stays_text(bd):
    _, second = await life_of_two_tasks(Beads())
    assert [it["id"] for it in bd("ready", "--json")] == [second]


async def test_live(project):
    if not (shutil.which("bd") and (shutil.which("dolt") or os.environ.get("LITE_AGENT_TEST_BD"))):
        pytest.skip(
            "this needs Dolt, which CI cannot install: Debian and conda-forge do not have it. "
            "Put bd and dolt on PATH, or set LITE_AGENT_TEST_BD=1 if your bd embeds Dolt"
        )
    init = ["bd", "init", "--prefix=live", "--skip-agents", "--skip-hooks"]
    subprocess.run(init, check=True, stdin=subprocess.DEVNULL)
    try:
        await life_of_two_tasks(Beads())
        await Beads().sync()
    finally:
        subprocess.run(["bd", "dolt", "stop"], stdin=subprocess.DEVNULL)


@slow
@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_dependencies_and_statuses(bd, anyio_backend):
    store = Beads()
    a, b = (bd("create", "--silent", it) for it in "ab")
    change = TaskChange(add_blocked_by=(a,), status="cancelled")
    task = await store.update(b, change)
    assert (task.status, task.blocked_by) == ("cancelled", (a,))
    for id, change, cause in [
        (a, TaskChange(subject="new", add_blocked_by=(b,)), "cycle"),
        (b, TaskChange(status="completed"), "waits for"),
        (a[:-1], TaskChange(subject="new"), "no task"),
    ]:
        with pytest.raises(TaskError, match=cause):
            await store.update(id, change)
    task = await store.update(b, TaskChange(remove_blocked_by=(a,), status="completed"))
    assert (task.status, task.blocked_by) == ("completed", ())
    assert (await store.update(b, TaskChange(status="in_progress"))).status == "in_progress"


@slow
async def test_ready_is_what_beads_calls_ready_and_others_writes_show(bd):
    store = Beads()
    revision = await store.revision()
    bd("create", "later", "--defer=+1w")
    Path("more.md").write_text("".join(f"## Issue {n}\n\n" for n in range(55)))
    bd("create", "--file=more.md")
    assert await store.revision() != revision
    listed = await tasks_capability(Tasks(store)).call("list")
    assert listed["total"] == 56
    (held,) = [it for it in listed["tasks"] if not it["ready"]]
    assert (held["subject"], held["on_hold"]) == ("later", True)


@slow
async def test_an_issue_that_a_person_defers_is_news_and_stays_on_hold(bd):
    store, id = Beads(), bd("create", "--silent", "a")
    revision = await store.revision()
    assert await store.revision() == revision
    bd("defer", id)
    assert await store.revision() != revision
    assert (await store.update(id, TaskChange(subject="b"))).on_hold


@slow
async def test_a_change_that_beads_refuses_half_way_says_so(bd):
    a, b = (bd("create", "--silent", it) for it in "ab")
    c = bd("create", "--silent", "c", f"--deps=related:{b}")
    with pytest.raises(StorageError, match=r'Only part .* already exists with type "related"'):
        await Beads().update(c, TaskChange(add_blocked_by=(a, b)))


@slow
async def test_closing_the_agent_syncs_and_a_failure_costs_no_result(bd, server, caplog):
    async def session(**options):
        server.calls.clear()
        program = CodeMode([tasks_capability(tasks := Tasks(Beads(**options)))])
        async with Agent(FakeProvider([]), tools=[program]):
            await tasks.store.revision()
            assert exchanges(server) == []
        return exchanges(server)

    assert await session() == []
    server.has_remote = True
    assert await session(sync=False) == []
    server.failing = {"PULL"}
    assert await session() == ["PULL", "PUSH"]
    assert not caplog.records
    server.failing = {"PUSH"}
    await session()
    assert "not synced. `bd dolt push` failed" in caplog.text


@slow
def test_the_example_runs_and_syncs(bd, server, capsys):
    server.has_remote = True
    runpy.run_path(str(Path(__file__).parents[3] / "examples/beads_plan.py"), run_name="__main__")
    assert capsys.readouterr().out == "pending Fix the parser\npending Release\n"
    assert [it["title"] for it in bd("ready", "--json")] == ["Fix the parser"]
    assert exchanges(server) == ["PULL", "PUSH"]


def script(folder, body):
    (folder / "bd").write_text(f"#!/bin/sh\n{body}\n")
    (folder / "bd").chmod(0o755)
    return folder / "bd"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("echo 'Error: no beads database found' >&2; exit 1", "no beads database found"),
        ("""echo Warning >&2; echo '{"error": "locked"}'; exit 1""", r"project: locked$"),
        ("echo '[{}]'", "not understood"),
        ("exec sleep 60", "ended after 0.3 s"),
    ],
)
async def test_a_failing_program_is_told_of_and_the_run_goes_on(project, body, cause):
    tasks = Tasks(Beads(program=script(project, body), timeout=0.3 if "sleep" in body else 60))
    async with Agent(FakeProvider(["Hi."]), middleware=[tasks]).run("Hello.") as run:
        (told,) = [it.message async for it in run if it.type == "diagnostic"]
        assert (await run.result()).text == "Hi."
    assert re.search(cause, told)


@pytest.mark.parametrize(
    ("subject", "description", "cause"),
    [
        ("é" * 251, "", "500 bytes"),
        ("a", "é" * 40_000, "65,535 bytes"),
        ("a\0", "", "NUL"),
        ("a", "\ud800", "surrogate"),
        (" ", "", "needs a subject"),
    ],
    ids=range(5),
)
async def test_what_beads_cannot_hold_is_refused_first(project, subject, description, cause):
    with pytest.raises(TaskError, match=cause):
        await Beads(program=script(project, "exit 1")).create(subject, description)


def test_a_missing_program_or_folder_is_named(project):
    with pytest.raises(ConfigError, match="'no-bd' was not found"):
        Beads(program="no-bd")
    with pytest.raises(ConfigError, match="nowhere"):
        Beads("nowhere")

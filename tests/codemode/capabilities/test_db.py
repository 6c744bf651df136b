import re
import shutil
import sqlite3
import threading
from contextlib import closing
from functools import partial
from pathlib import Path

import anyio
import pytest
import trio.testing

from lite_agent import Agent, ToolError
from lite_agent.codemode import CodeMode
from lite_agent.codemode.capabilities import DbRequest, SQLiteBackend, db_capability
from lite_agent.codemode.job_queue import JobQueue
from lite_agent.sdk import Background, Subagents
from lite_agent.strategies import MemoryCheckpointer, Policy
from lite_agent.testing import FakeProvider, call
from tests.codemode.capabilities import support
from tests.codemode.capabilities.support import gated

GOLDEN = Path(__file__).parents[2] / "golden"


@pytest.fixture
def store(tmp_path):
    return SQLiteBackend(tmp_path / "db", max_bytes=200_000)


async def test_a_session_sees_its_own_data_and_keeps_it(store, tmp_path):
    db, log = db_capability(store), MemoryCheckpointer()
    gated = partial(support.gated, store=log)
    await gated(db, "mutate", statement="create table t (a)")
    text = "'); drop table t; --"
    made = await gated(db, "mutate", statement="insert into t values (:a)", args={"a": text})
    assert made.value == {"changed": 1, "last_id": 1, "rows": []}
    again = db_capability(SQLiteBackend(tmp_path / "db"))
    assert (await gated(again, "query", statement="select a from t")).value == [{"a": text}]
    other = await gated(db, "query", session="../other", statement="select a from t")
    assert "no such table" in other.text


async def test_a_subagent_shares_its_parents_store(store):
    model = FakeProvider([call("db_mutate", statement="create table t (a)"), "Made."])
    child = Agent(model, tools=[db_capability(store).functions["mutate"]])
    parent = Agent(
        FakeProvider([call("child", prompt="Make it."), "Done."]),
        tools=[child.as_tool("child", "Helps.")],
        checkpointer=MemoryCheckpointer(),
    )
    await parent.send("Go.", session_id="s")
    assert await store.query(DbRequest("select count(*) n from t", {}, "s")) == [{"n": 0}]


async def test_a_background_subagent_shares_it_too(store):
    def wait(request):
        return call("bash_output", id=re.search(r"bg_\w+", request.messages[-1].text)[0], wait=30)

    jobs = Background()
    model = FakeProvider([call("db_mutate", statement="create table t (a)"), "Made."])
    children = Subagents(model, [db_capability(store).functions["mutate"]], background=jobs)
    script = [call("agent", prompt="Make it.", background=True), wait, "Done."]
    tools = [*children.tools, *jobs.tools]
    async with Agent(FakeProvider(script), tools=tools, middleware=[jobs]) as parent:
        await parent.send("Go.", session_id="s")
    assert await store.query(DbRequest("select count(*) n from t", {}, "s")) == [{"n": 0}]


async def test_a_change_that_is_cancelled_while_it_waits_for_the_file_is_not_made(
    store, monkeypatch
):
    await store.mutate(DbRequest("create table t (a)", {}, "s"))
    began, ended = threading.Event(), threading.Event()

    class Watched(sqlite3.Connection):
        def close(self):
            super().close()
            ended.set()

    def connect(*arguments, real=sqlite3.connect, **options):
        began.set()
        return real(*arguments, **options, factory=Watched)

    with closing(sqlite3.connect(store.path("s"), isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        monkeypatch.setattr(sqlite3, "connect", connect)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(store.mutate, DbRequest("insert into t values (1)", {}, "s"))
            await anyio.to_thread.run_sync(began.wait)
            tasks.cancel_scope.cancel()
    assert await anyio.to_thread.run_sync(ended.wait, 30)
    assert await store.query(DbRequest("select * from t", {}, "s")) == []


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(
    ("method", "statement", "why"),
    [
        ("query", "delete from t", "Use mutate"),
        ("query", "pragma query_only = off", "not available"),
        ("mutate", "attach '{folder}/made' as b", "not available"),
        ("mutate", "vacuum into '{folder}/made'", "SQLite"),
        ("mutate", "pragma max_page_count = 99999", "not available"),
        ("mutate", "delete from t; delete from t", "one statement"),
        ("mutate", "insert into t values (2), (zeroblob(300000))", "200,000 bytes"),
        ("mutate", "delete from t returning a, a", "one name"),
        (
            "query",
            "with recursive c(n) as (select 1 union all select n from c) select n from c",
            "LIMIT",
        ),
        ("query", "select :absent", "absent"),
    ],
)
async def test_what_is_refused_changes_nothing(store, tmp_path, method, statement, why):
    await store.mutate(DbRequest("create table t as select 1 a", {}, "s"))
    with pytest.raises(ToolError, match=why):
        await getattr(store, method)(DbRequest(statement.format(folder=tmp_path), {}, "s"))
    assert await store.query(DbRequest("select a from t", {}, "s")) == [{"a": 1}]
    assert not (tmp_path / "made").exists()


async def test_an_endless_statement_is_stopped(tmp_path):
    endless = "with recursive c(n) as (select 1 union all select n from c) select max(n) from c"
    with pytest.raises(ToolError, match=r"may take 0\.02 s"):
        await SQLiteBackend(tmp_path, timeout=0.02).query(DbRequest(endless, {}, "s"))


class Slow:
    description = "A list."

    def __init__(self):
        self.items, self.go = [], anyio.Event()

    async def query(self, request):
        return self.items

    async def mutate(self, request):
        statement = request.statement
        await self.go.wait()
        await anyio.sleep(0.02 if statement == "a" else 0)
        if statement == "bad":
            raise ToolError("It is bad.")
        self.items.append(statement)


async def test_fired_changes_keep_their_order_and_a_query_sees_them(caplog):
    backend = Slow()
    db = db_capability(backend)
    for statement in ("a", "bad", "b"):
        await db.call("fire", statement=statement)
    assert backend.items == []
    backend.go.set()
    assert await db.call("query", statement="all") == ["a", "b"]
    assert "It is bad." in caplog.text
    await db.call("fire", statement="a")
    await db.aclose()
    assert backend.items == ["a", "b", "a"]


async def test_a_programs_fired_changes_are_made_before_its_result():
    backend, seen = Slow(), []
    backend.go.set()
    program = call("run_code", code="for _ in range(5):\n    await db.fire(statement='a')")
    model = FakeProvider([program, lambda request: seen.extend(backend.items) or "Done."])
    async with Agent(model, tools=[CodeMode([db_capability(backend)])]) as agent:
        await agent.send("Go")
    assert seen == ["a"] * 5


def test_closing_waits_for_as_long_as_changes_are_made():
    done = []

    async def change():
        await anyio.sleep(10)
        done.append(1)

    async def main():
        queue = JobQueue()
        for _ in range(100):
            queue.offer("s", "change", change)
        queue.offer("stuck", "change", anyio.sleep_forever)
        await queue.aclose()

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    assert len(done) == 100


async def test_a_rule_on_mutate_covers_fire(store):
    policy = Policy(deny=["db_mutate"], default="allow")
    result = await gated(db_capability(store), "fire", policy=policy, statement="create table t(a)")
    assert "denied" in result.text and not store.path("s").exists()


async def test_the_stored_format(store):
    path = store.path("golden")
    assert path.name == "dd56de4137951d9c92681b03416ec15f.sqlite"
    path.parent.mkdir()
    shutil.copy(GOLDEN / "db-v1.sqlite", path)
    assert await store.query(DbRequest("select * from t", {}, "golden")) == [{"a": "tea"}]
    with closing(sqlite3.connect(path)) as db:
        db.execute("pragma user_version = 2")
    with pytest.raises(ToolError, match="version 2"):
        await store.query(DbRequest("select * from t", {}, "golden"))

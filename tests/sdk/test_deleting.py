"""What a session keeps outside its log goes with it."""

from datetime import timedelta

import anyio
import pytest

from lite_agent.cli import main
from lite_agent.codemode.capabilities import DbRequest, SQLiteBackend, db_capability
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import call
from tests.support import results

LARGE = "private " * 5000
CREATE = call("db_mutate", statement="create table t as select 'private' a")
SELECT = call("db_query", statement="select a from t")
DELETE = call("delete_file", path="large")
WAYS = {
    "delete": lambda agent: agent.sessions.delete("s"),
    "delete_session": lambda agent: agent.delete_session("s"),
    "prune": lambda agent: agent.sessions.prune(older_than=timedelta()),
    "command": lambda agent: anyio.to_thread.run_sync(main, ["sessions", "delete", "s"]),
}


def db_tools(backend=None):
    return [db_capability(backend).functions[it] for it in ("query", "mutate")]


def traces(folder):
    return [it for it in folder.rglob("*") if it.is_file() and b"private" in it.read_bytes()]


@pytest.mark.parametrize("way", WAYS)
async def test_no_copy_and_no_row_is_left(coder, work, tmp_path, way):
    (work / "large").write_text(LARGE)
    tools = db_tools(SQLiteBackend(tmp_path / "elsewhere"))
    async with coder([CREATE, DELETE], "Done.", SELECT, "Done.", tools=tools) as agent:
        await agent.send("Go.", session_id="s")
        assert {"undo", "elsewhere"} <= {it.parent.name for it in traces(tmp_path)}
        await WAYS[way](agent)
        assert traces(tmp_path) == []
        again = await agent.send("Go.", session_id="s")
    assert "no such table" in results(again.messages)[0].text


async def test_a_copy_stays_while_a_fork_or_another_session_needs_it(coder, work, tmp_path):
    async with coder(DELETE, "Done.", DELETE, "Done.") as agent:
        for id in ("s", "other"):
            (work / "large").write_text(LARGE)
            await agent.send("Go.", session_id=id)
        await agent.resume(await agent.sessions.fork("s"))
        for id in ("s", "other"):
            await agent.sessions.delete(id)
        assert await agent.restore((await agent.checkpoints())[0]) == ["large"]
        await agent.delete_session()
    assert traces(tmp_path) == [work / "large"]


async def test_a_session_of_the_same_id_in_another_store_has_rows_of_its_own(coder):
    options = {"tools": db_tools(), "session_id": "s"}
    async with coder(CREATE, "Done.", SELECT, "Done.", **options) as first:
        await first.send("Go.")
        async with coder(SELECT, "Done.", checkpointer=MemoryCheckpointer(), **options) as second:
            assert "no such table" in results((await second.send("Go.")).messages)[0].text
            await second.delete_session()
        assert "private" in results((await first.send("Go.")).messages)[-1].text


async def test_a_database_of_an_earlier_release_is_taken_over(coder, tmp_path):
    backend = SQLiteBackend(tmp_path / "db")
    await backend.mutate(DbRequest(CREATE.arguments["statement"], {}, "s"))
    async with coder(SELECT, "Done.", tools=db_tools(backend), session_id="s") as agent:
        assert "private" in results((await agent.send("Go.")).messages)[0].text
        await agent.delete_session()
    assert traces(tmp_path) == []

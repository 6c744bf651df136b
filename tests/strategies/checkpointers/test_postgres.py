import socket
import sys
import traceback

import anyio
import pytest

from lite_agent import Agent, ConfigError, LiteAgentError, StorageError
from lite_agent.strategies import PostgresCheckpointer
from lite_agent.testing import FakeProvider
from tests.postgres import sql
from tests.strategies.checkpointers.doubles import (
    GOLDEN,
    GOLDEN_ID,
    assert_golden,
    whole,
    write_golden,
)

pytestmark = pytest.mark.parametrize("anyio_backend", ["asyncio"])

CONTENTS = """
SELECT table_name || column_name || data_type || is_nullable FROM information_schema.columns
WHERE table_schema = current_schema()
UNION ALL SELECT it::text FROM lite_agent_layout it
UNION ALL SELECT (key, digest, id, head)::text FROM lite_agent_sessions
UNION ALL SELECT it::text FROM lite_agent_entries it
ORDER BY 1
"""


@pytest.fixture
def url(postgres):
    return postgres.fresh_url()


async def test_the_layout_is_that_of_the_golden_file(url, postgres):
    old = postgres.fresh_url()
    sql(old, (GOLDEN / "postgres-v1.sql").read_text())
    await write_golden(PostgresCheckpointer(url))
    assert sql(url, CONTENTS) == sql(old, CONTENTS)
    await assert_golden(PostgresCheckpointer(old))


async def test_a_newer_layout_is_refused(url):
    sql(url, "CREATE TABLE lite_agent_layout AS SELECT 2 AS version")
    with pytest.raises(StorageError, match=r"layout version 2.*upgrade"):
        await PostgresCheckpointer(url).head("s")


@pytest.mark.parametrize(("row", "number"), [(2, 1), (3, 3)])
async def test_a_missing_entry_is_named(row, number, url):
    store = PostgresCheckpointer(url)
    await write_golden(store)
    sql(url, "DELETE FROM lite_agent_entries WHERE n = %s", row)
    with pytest.raises(StorageError, match=f"Entry {number} of session '{GOLDEN_ID}'"):
        await whole(store, GOLDEN_ID)


@pytest.mark.slow
async def test_five_hundred_live_runs_share_a_few_connections(url):
    all_live, answers = anyio.Event(), []
    count = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'crowd'"

    async def reply(request):
        if len(model.requests) == 500:
            assert sql(url, count)[0][0] <= 5
            all_live.set()
        await all_live.wait()
        return "Hello."

    async def send(number):
        answers.append((await agent.send("Hi", session_id=f"s{number}")).text)

    model = FakeProvider([reply] * 500)
    store = PostgresCheckpointer(url + "&application_name=crowd", pool_size=4)
    async with Agent(model, checkpointer=store) as agent, anyio.create_task_group() as tasks:
        for number in range(500):
            tasks.start_soon(send, number)
    assert answers == ["Hello."] * 500
    with anyio.fail_after(30):
        while sql(url, count) != [(0,)]:
            await anyio.sleep(0.01)


async def test_schemas_keep_their_sessions_and_locks_apart(url, postgres):
    one, other = PostgresCheckpointer(url), PostgresCheckpointer(postgres.fresh_url())
    async with one.lock("s"), other.lock("s"):
        await one.append("s", [b"1"], 0)
        assert await other.head("s") == 0


@pytest.mark.parametrize("form", ["postgresql://me:{}@127.0.0.1:{}/db", "postgresql+x://{}:{}"])
async def test_an_error_does_not_show_the_password(form, postgres):
    password = "hunter2"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(LiteAgentError, match=r"refused|cannot be read") as raised:
            await PostgresCheckpointer(form.format(password, deaf.getsockname()[1])).head("s")
    assert password not in "".join(traceback.format_exception(raised.value))


async def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(ConfigError, match="`postgres` extra"):
        PostgresCheckpointer("postgresql:///db")

"""PostgreSQL behind a real PgBouncer in transaction mode."""

from uuid import uuid4

import anyio
import pytest

from lite_agent import ConflictError, SessionBusyError
from lite_agent.strategies import PostgresCheckpointer
from lite_agent.testing import call, check_conformance
from tests.components import missing
from tests.conformance.checkpointers import shipped
from tests.durability.processes import KILLED, Child, Gate, in_child
from tests.durability.test_holders import is_free
from tests.postgres import pgbouncer, sql
from tests.support import scripted


@pytest.fixture(scope="module")
def pooler(postgres):
    if not pgbouncer():
        missing("pgbouncer is not installed")
    with postgres.pooler() as url:
        yield url


@pytest.fixture
def url(postgres, pooler):
    """A database with settings that a session of our own would have overridden."""
    name = f"d{uuid4().hex}"
    sql(postgres.url, f"CREATE DATABASE {name}")
    sql(postgres.url, f"ALTER DATABASE {name} SET default_transaction_isolation = serializable")
    return f"{pooler}/{name}"


async def test_one_run_holds_a_session_and_leaves_nothing_in_the_pool(url):
    async def intrude():
        for _ in range(3):
            with pytest.raises(SessionBusyError):
                await rival.send("Me too", session_id="s")
        holding = """SELECT backend_xmin FROM pg_stat_activity JOIN pg_locks USING (pid)
            WHERE locktype = 'advisory' AND datname = current_database()"""
        assert sql(url, holding) == [(None,)]  # or it would hold vacuum back
        refused.append(True)

    refused, script = [], [call("intrude"), call("intrude"), "Done."]
    async with (
        scripted(*script, tools=[intrude], checkpointer=PostgresCheckpointer(url)) as agent,
        scripted("Mine.", checkpointer=PostgresCheckpointer(url)) as rival,
    ):
        await agent.send("Go", session_id="s")
        assert refused == [True, True]
        assert (await rival.send("Now", session_id="s")).text == "Mine."
        assert sql(url, "SELECT current_setting('lock_timeout')") == [("0",)]
        assert sql(url, "SELECT * FROM pg_prepared_statements") == []


async def test_the_losers_of_a_race_get_a_conflict(url):
    store, won = PostgresCheckpointer(url), []

    async def append(head):
        try:
            won.append(await store.append("s", [b"1"], head))
        except ConflictError:
            lost.append(head)

    lost = []
    for head in range(10):
        async with anyio.create_task_group() as tasks:
            for _ in range(8):
                tasks.start_soon(append, head)
    await store.aclose()
    assert won == list(range(1, 11)) and len(lost) == 70


def test_a_killed_holder_frees_its_session(url):
    held = Gate()

    def connect():
        return PostgresCheckpointer(url)

    async def hold():
        async with connect().lock("s"):
            held.open()
            await anyio.sleep_forever()

    with Child(hold) as holder:
        held.wait()
        assert not in_child(is_free, connect)
        assert holder.kill() == KILLED
    assert in_child(is_free, connect)


@pytest.mark.slow
def test_it_conforms(postgres, pooler, monkeypatch):
    monkeypatch.setenv("CHECKPOINTERS_URL", postgres.url)
    monkeypatch.setenv("CHECKPOINTERS_POOLER", pooler)
    rules = ["lock.*", "race.*", "append.*", "agent", "durable.lock"]
    report = check_conformance("checkpointer", shipped.pooled, durable=True, rules=rules)
    assert report, "\n".join(map(str, report.failures))

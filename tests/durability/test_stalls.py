"""Storage that takes calls and does not answer. The deadlines here only tell an end from a hang."""

import sqlite3
from contextlib import asynccontextmanager, closing, suppress
from urllib.parse import urlsplit

import anyio
import pytest
from anyio.abc import SocketAttribute

from lite_agent import StorageError
from lite_agent.strategies import PostgresCheckpointer, SQLiteCheckpointer
from lite_agent.testing import call
from tests.support import recorder, scripted

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("anyio_backend", ["asyncio"])]


class Proxy:
    stalled = False

    @asynccontextmanager
    async def before(self, url):
        port = urlsplit(url).port

        async def pump(source, sink, scope):
            with suppress(anyio.BrokenResourceError):
                async for data in source:
                    if not self.stalled:
                        await sink.send(data)
            scope.cancel()

        async def serve(client):
            server = await anyio.connect_tcp("127.0.0.1", port)
            async with client, server, anyio.create_task_group() as pumps:
                pumps.start_soon(pump, client, server, pumps.cancel_scope)
                pumps.start_soon(pump, server, client, pumps.cancel_scope)

        listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
        async with listener, anyio.create_task_group() as tasks:
            tasks.start_soon(listener.serve, serve)
            yield url.replace(f":{port}/", f":{listener.extra(SocketAttribute.local_port)}/")
            tasks.cancel_scope.cancel()


async def all_fail(agent, runs, match):
    async def send(number):
        with pytest.raises(StorageError, match=match):
            await agent.send("Go", session_id=f"s{number}")

    async with anyio.create_task_group() as tasks:
        for number in range(runs):
            tasks.start_soon(send, number)


async def test_runs_on_a_server_that_stops_answering_fail_and_go_on_later(postgres):
    proxy, all_live, (effect, effects) = Proxy(), anyio.Event(), recorder()

    async def stall(request):
        if len(agent.model.requests) == 40:
            proxy.stalled = True
            all_live.set()
        await all_live.wait()
        return call("effect")

    async with proxy.before(postgres.fresh_url()) as url:
        store = PostgresCheckpointer(url + "&tcp_user_timeout=3000")
        agent = scripted(*[stall] * 40, "Done.", tools=[effect], checkpointer=store)
        with anyio.fail_after(30):
            await all_fail(agent, 40, "PostgreSQL")
            await store.aclose()
        proxy.stalled = False
        assert effects == []
        assert (await agent.send(session_id="s0")).text == "Done."
        await agent.aclose()


async def test_a_cancel_and_a_close_do_not_wait_for_a_server_that_stops_answering(postgres):
    proxy = Proxy()

    async def stall(request):
        proxy.stalled = True
        scope.deadline = anyio.current_time() + 0.2
        return "Hello."

    async with proxy.before(postgres.fresh_url()) as url:
        store = PostgresCheckpointer(url + "&tcp_user_timeout=600000")
        with anyio.fail_after(30):
            async with scripted(stall, checkpointer=store) as agent:
                with anyio.CancelScope() as scope:
                    await agent.send("Go", session_id="s")
        assert scope.cancelled_caught


async def test_runs_wait_for_sqlites_write_lock_together_and_reads_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr("lite_agent.strategies.checkpointers.sqlite.WAIT_SECONDS", 3.0)
    store = SQLiteCheckpointer(tmp_path / "store")
    agent, ended = scripted("Hello.", "Again.", checkpointer=store), anyio.Event()
    await agent.send("Hi", session_id="old")

    async def crowd():
        await all_fail(agent, 40, "database")
        ended.set()

    with closing(sqlite3.connect(store.path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with anyio.fail_after(15):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(crowd)
                reads = 0
                while not ended.is_set():
                    with anyio.fail_after(2.5):  # less than a write waits
                        reads += bool(await store.read("old"))
                    await anyio.sleep(0.05)
    assert reads > 1
    assert (await agent.send("Go", session_id="s0")).text == "Again."

"""A task queue and a schema of a test's own, with a client and any number of workers."""

import asyncio
import json
from contextlib import AsyncExitStack
from datetime import timedelta
from uuid import uuid4

from temporalio.client import Client

from lite_agent import Agent
from lite_agent.integrations.temporal import Fleet, agent_worker
from lite_agent.strategies import PostgresCheckpointer
from lite_agent.testing import FakeProvider


class Site(AsyncExitStack):
    def __init__(self, address, url):
        super().__init__()
        self.address, self.url, self.queue = address, url, uuid4().hex

    async def __aenter__(self):
        self.client = await Client.connect(self.address, identity="test")
        self.store = PostgresCheckpointer(self.url)
        self.push_async_callback(self.store.aclose)
        self.fleet = self.another_fleet()
        return self

    def another_fleet(self, **options):
        options = {"heartbeat_timeout": 8, **options}
        return Fleet(self.client, self.store, task_queue=self.queue, **options)

    async def worker(self, *script, worker=None, deps=None, **options):
        """Start a worker whose model plays this script."""
        agent = Agent(FakeProvider(script), checkpointer=PostgresCheckpointer(self.url), **options)
        await self.enter_async_context(agent)
        client = await Client.connect(self.address, identity="test")  # it takes one worker a queue
        quick = {"max_heartbeat_throttle_interval": timedelta(seconds=0.05), **(worker or {})}
        made = agent_worker(client, agent, task_queue=self.queue, deps=deps, **quick)
        running = asyncio.create_task(made.run())

        async def stop():
            await made.shutdown()
            await running

        self.push_async_callback(stop)
        return made

    async def said(self, session_id="s"):
        return [it.text for it in (await self.fleet.sessions.state(session_id)).messages]

    async def endings(self, session_id="s"):
        entries = map(json.loads, await self.store.read(session_id))
        return [it["reason"] for it in entries if it["kind"] == "run_ended"]

    def handle(self, session_id="s", run_id=None):
        return self.client.get_workflow_handle(self.fleet.workflow_id(session_id), run_id=run_id)

    async def histories(self, session_id="s"):
        """Of the latest workflow, each of its runs, oldest first."""
        found, run_id = [], (await self.handle(session_id).describe()).run_id
        while run_id:
            found.insert(0, await self.handle(session_id, run_id).fetch_history())
            started = found[0].events[0].workflow_execution_started_event_attributes
            run_id = started.continued_execution_run_id
        return found


class Gate:
    """A tool that waits until it is opened."""

    def __init__(self):
        self.entered, self.opened, self.times = asyncio.Event(), asyncio.Event(), 0

    async def wait(self) -> str:
        self.times += 1
        self.entered.set()
        await self.opened.wait()
        return "Through."


async def until(condition):
    async with asyncio.timeout(30):
        while not await condition():
            await asyncio.sleep(0.02)

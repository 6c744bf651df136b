"""A worker process. It says when it is ready, and lives until its input closes."""

import asyncio
import os
import sys
from datetime import timedelta
from pathlib import Path

from temporalio.client import Client

from benchmarks.fleet.shop import shop
from lite_agent.integrations.temporal import agent_worker


async def main(address: str, queue: str, url: str, ledger: str) -> None:
    client, agent = await Client.connect(address), shop(url, Path(ledger))
    # So long does a workflow wait for the worker that it was last on, which may be dead.
    patience = timedelta(seconds=2)
    async with agent_worker(
        client, agent, task_queue=queue, sticky_queue_schedule_to_start_timeout=patience
    ):
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.read)
        os._exit(0)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

"""Storage calls that are usually quick, when one of them is not."""

import threading

import anyio
import pytest

from lite_agent.strategies import dedicated_thread
from lite_agent.strategies.checkpointers.thread_pool import ThreadPool


@pytest.mark.anyio
async def test_a_quick_call_never_queues_behind_one_that_began_with_it(monkeypatch):
    workers, meeting = ThreadPool(), threading.Barrier(2, timeout=2)
    await workers.run(int, quick=True)
    monkeypatch.setattr(
        workers._dedicated, "_yielded", -dedicated_thread._SECONDS_BETWEEN_YIELDS
    )  # long idle
    arrivals = []

    async def meet():
        arrivals.append(await workers.run(meeting.wait, quick=True))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(meet)
        tasks.start_soon(meet)

    assert sorted(arrivals) == [0, 1]

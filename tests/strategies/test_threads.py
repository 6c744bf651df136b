import subprocess
import sys
import threading
from contextvars import ContextVar

import anyio
import pytest

from lite_agent.strategies.threads import call_sync_or_async, run_in_thread

HANGS = """
import asyncio, threading
from lite_agent import Agent, tool
from lite_agent.testing import FakeProvider, call

@tool(timeout=0.05)
def hang() -> None:
    "Never return."
    threading.Event().wait()

agent = Agent(FakeProvider([call("hang"), "Gave up."]), tools=[hang])
print(asyncio.run(agent.send("Go.")).text)
"""


def test_a_sync_tool_that_hangs_lets_the_process_exit():
    done = subprocess.run([sys.executable, "-c", HANGS], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "Gave up.\n", "")


@pytest.mark.parametrize("abandon", [True, False])
async def test_the_thread_has_the_callers_context_and_can_reach_its_loop(abandon):
    variable = ContextVar("variable")
    variable.set("given")

    async def thread_of_loop():
        return threading.get_ident()

    def work():
        assert anyio.run(thread_of_loop) == threading.get_ident()  # it may run a loop of its own
        return variable.get(), anyio.from_thread.run(thread_of_loop)

    assert await run_in_thread(work, abandon=abandon) == ("given", threading.get_ident())


async def test_an_abandoned_call_can_see_the_cancel():
    may_check, stopped = threading.Event(), threading.Event()

    def work():
        anyio.from_thread.run_sync(scope.cancel)
        may_check.wait()
        try:
            anyio.from_thread.check_cancelled()
        except BaseException:
            stopped.set()

    with anyio.CancelScope() as scope:
        await run_in_thread(work)
    may_check.set()
    assert scope.cancelled_caught and await run_in_thread(stopped.wait, 30)


async def test_errors_and_awaitables_come_back():
    with pytest.raises(KeyError):
        await run_in_thread({}.pop, "absent")
    with pytest.raises(RuntimeError, match="StopIteration"):
        await run_in_thread(next, iter(()))
    assert await call_sync_or_async(lambda: run_in_thread(int, "7")) == 7

import asyncio
import contextvars
import os
import queue
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import anyio
import pytest
from anyio.lowlevel import current_token

from lite_agent import Agent, LiteAgentError, ProviderError, ToolContext
from lite_agent.strategies import SQLiteCheckpointer
from lite_agent.testing import FakeProvider, call
from tests.support import scripted


def test_every_call_is_on_one_loop_from_any_thread_with_the_callers_context():
    user = contextvars.ContextVar("user")
    agent = scripted(*[lambda _: f"{id(asyncio.get_running_loop())} {user.get()}"] * 4)

    def send(name):
        user.set(name)
        return agent.send_sync("Go").text.split()

    with ThreadPoolExecutor(3) as pool:
        loops, names = zip(send("a"), *pool.map(send, "bcd"), strict=True)
    assert (len(set(loops)), names) == (1, tuple("abcd"))


def calling(tool, **options):
    """An agent that calls a tool once in each session, and answers with its result."""

    def reply(request):
        last = request.messages[-1]
        return call(tool.__name__) if len(request.messages) == 1 else last.text

    return Agent(FakeProvider([reply] * 100), tools=[tool], **options)


def test_threads_that_call_at_once_each_use_their_own_sqlite_connection(tmp_path):
    everyone = asyncio.Barrier(8)

    async def query(ctx: ToolContext):
        await asyncio.wait_for(everyone.wait(), 20)
        return ctx.deps.execute("select name from me").fetchone()[0]

    agent = calling(query, checkpointer=SQLiteCheckpointer(tmp_path / "sessions.db"))

    def send(name):
        with closing(sqlite3.connect(":memory:")) as db:
            db.execute("create table me as select ? as name", [name])
            return agent.send_sync("Go", deps=db).text

    with ThreadPoolExecutor(7) as pool:
        others = pool.map(send, "bcdefgh")
        assert [send("a"), *others] == list("abcdefgh")
    agent.close_sync()


def test_work_that_is_left_behind_goes_on_and_another_thread_can_wait_for_it():
    released, went_on, jobs = threading.Event(), threading.Event(), []

    async def job():
        await asyncio.to_thread(released.wait, 20)
        went_on.set()
        await asyncio.sleep(0.05)
        return "done"

    async def work():
        if jobs:
            return await jobs[0]
        jobs.append(asyncio.create_task(job()))
        return "started"

    agent = calling(work)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(agent.send_sync, "Go").result().text == "started"
    released.set()
    assert went_on.wait(20)
    assert agent.send_sync("Go").text == "done"


async def test_a_plain_callback_of_the_loop_can_abort_a_run(anyio_backend_name):
    async def wait():
        if anyio_backend_name == "asyncio":
            asyncio.get_running_loop().call_soon(run.abort)
        else:
            current_token().native_token.run_sync_soon(run.abort)
        await anyio.sleep_forever()

    async with calling(wait).run("Go") as run:
        assert (await run.result()).stop_reason == "aborted"


def test_the_thread_is_left_as_it_was_found():
    before = signal.getsignal(signal.SIGINT), sys.get_asyncgen_hooks()
    scripted("ok").send_sync("Go")
    assert (signal.getsignal(signal.SIGINT), sys.get_asyncgen_hooks()) == before
    assert asyncio.run(asyncio.sleep(0, "free")) == "free"
    assert not threading.current_thread().daemon


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("handler", "raised"),
    [(signal.default_int_handler, KeyboardInterrupt), (lambda *_: sys.exit(), SystemExit)],
)
def test_a_signal_cancels_the_run_and_its_clean_up_is_on_the_callers_thread(handler, raised):
    cleaned, main = [], threading.get_ident()

    async def work():
        try:
            threading.Timer(0.02, signal.pthread_kill, [main, signal.SIGINT]).start()
            await asyncio.sleep(20)
        finally:
            cleaned.append(threading.get_ident())

    before = signal.signal(signal.SIGINT, handler)
    try:
        with pytest.raises(raised):
            calling(work).send_sync("Go")
    finally:
        signal.signal(signal.SIGINT, before)
    assert cleaned == [main]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_second_ctrl_c_ends_a_tool_that_blocks_and_the_agent_still_works():
    reached = []

    async def work():
        if not reached:
            for count in (1, 2, 3):
                reached.append(count)
                signal.raise_signal(signal.SIGINT)
        return "ok"

    agent = calling(work)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            agent.send_sync("Go")
    finally:
        signal.signal(signal.SIGINT, before)
    assert (reached, agent.send_sync("Go").text) == ([1, 2], "ok")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_call_and_both_exit_without_closing():
    program = """
import anyio, os
from lite_agent import Agent
from lite_agent.testing import FakeProvider, call

async def pid():
    return await anyio.to_thread.run_sync(os.getpid)

agent = Agent(FakeProvider([call("pid"), "one", call("pid"), "two"]), tools=[pid])
agent.send_sync("Go")
if os.fork():
    os.wait()
print(agent.send_sync("Go").text)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, b"two\ntwo\n")


def test_errors_are_plain_and_the_agent_works_after_it_is_closed():
    agent = scripted(ProviderError("no key", "auth"), "ok")
    with pytest.raises(ProviderError):
        agent.send_sync("Go")
    agent.close_sync()
    assert agent.send_sync("Go").text == "ok"


async def test_inside_a_loop_it_says_what_to_do():
    with pytest.raises(LiteAgentError, match=r"await agent\.send"):
        scripted("ok").send_sync("Go")


PROGRAM = """
import asyncio, sys, threading
from lite_agent import Agent
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import FakeProvider, call

released = threading.Event()

def block():
    print("running", flush=True)
    released.wait()

agent = Agent(FakeProvider([call("block")]), tools=[block], checkpointer=MemoryCheckpointer())

def tick():  # asyncio misses a signal that comes just as it goes to sleep, until it next wakes
    asyncio.get_running_loop().call_later(0.05, tick)

async def main():
    tick()
    await agent.send("Go", session_id="s")

try:
    if sys.argv[1] == "sync":
        agent.send_sync("Go", session_id="s")
    else:
        asyncio.run(main())
except KeyboardInterrupt:
    print(asyncio.run(agent.state("s")).messages[-1].text)
    released.set()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_ctrl_c_logs_the_partial_work_and_the_process_exits(mode):
    def default_handler():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background shell has it ignored

    command = [sys.executable, "-c", PROGRAM, mode]
    with subprocess.Popen(command, stdout=-1, text=True, preexec_fn=default_handler) as process:
        try:
            assert process.stdout.readline() == "running\n"
            process.send_signal(signal.SIGINT)
            assert "outcome unknown" in process.communicate(timeout=20)[0]
        finally:
            process.kill()


def test_a_callback_on_another_agents_loop_is_not_handed_to_this_caller():
    async def where():
        loops.append(asyncio.get_running_loop())

    async def reach_over():
        ran = queue.SimpleQueue()
        loops[0].call_soon_threadsafe(lambda: ran.put(threading.get_ident()))
        return ran.get(timeout=5) != threading.get_ident()

    loops = []
    other = scripted(call("where"), "ok", tools=[where])
    other.send_sync("Go")
    result = scripted(call("reach_over"), "ok", tools=[reach_over]).send_sync("Go")
    assert result.messages[-2].text == "true"

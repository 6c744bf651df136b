import asyncio
import contextvars
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from lite_agent import LiteAgentError, ProviderError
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

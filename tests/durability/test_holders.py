"""What becomes of a session's lock when its process dies, forks or starts programs."""

import os
import subprocess
import sys

import anyio
import pytest

from lite_agent import SessionBusyError
from tests.durability.processes import KILLED, Child, Gate, in_child


async def is_free(connect):
    try:
        async with connect().lock("s"):
            return True
    except SessionBusyError:
        return False


@pytest.mark.parametrize("offspring", ["none", "program", "fork"])
def test_a_dead_holder_frees_its_session_though_its_children_live(connect, offspring):
    held = Gate()
    alive, ending = os.pipe()  # the holder's child lives until this test closes the pipe

    async def hold():
        os.close(ending)
        async with connect().lock("s"):
            if offspring == "program":
                hold.program = subprocess.Popen(["cat"], stdin=alive, close_fds=False)
            if offspring == "fork" and os.fork():
                await anyio.sleep_forever()
            held.open()
            os.read(alive, 1)
            os._exit(0)

    try:
        with Child(hold) as holder:
            held.wait()
            assert not in_child(is_free, connect)
            assert holder.kill() == KILLED
        assert in_child(is_free, connect)
    finally:
        os.close(ending)
        os.close(alive)


def test_a_fork_uses_its_parents_checkpointer_and_takes_nothing_from_it(connect):
    store = connect()

    async def child():
        with pytest.raises(SessionBusyError):
            async with store.lock("s"):
                pass
        await store.append("s", [b"child"], 1)
        await store.aclose()

    async def parent():
        async with store.lock("s"):
            await store.append("s", [b"parent"], 0)
            await anyio.to_thread.run_sync(in_child, child)
            await store.append("s", [b"parent"], 2)
            return await is_free(connect), await store.read("s")

    assert in_child(parent) == (False, [b"parent", b"child", b"parent"])


def test_importing_loads_no_storage_library():
    code = "import sys; from lite_agent.strategies import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "lite_agent.strategies.checkpointers.postgres" in loaded
    assert not {"sqlite3", "psycopg", "filelock"} & set(loaded)

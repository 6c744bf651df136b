import gc
import threading

import anyio
import pytest

from lite_agent.strategies.dedicated_thread import DedicatedThread


def fail():
    raise KeyError("gone")


async def test_calls_run_in_one_other_thread_and_raise_what_they_raise():
    thread = DedicatedThread("test")
    threads = {await thread.run(threading.get_ident) for _ in range(3)}
    assert len(threads) == 1 and threading.get_ident() not in threads
    with pytest.raises(KeyError, match="gone"):
        await thread.run(fail)
    assert not thread.busy


async def test_a_long_call_leaves_the_loop_free_and_a_cancel_abandons_it():
    thread, go, done = DedicatedThread("test"), threading.Event(), []
    with anyio.move_on_after(0.05) as scope:
        await thread.run(lambda: done.append(go.wait()))
    assert scope.cancelled_caught and thread.busy
    go.set()
    assert await thread.run(lambda: list(done)) == [True]


async def test_quick_calls_without_end_can_be_cancelled():
    thread = DedicatedThread("test")
    with anyio.move_on_after(0.02) as scope:
        while True:
            await thread.run(int)
    assert scope.cancelled_caught


async def test_the_thread_ends_with_its_owner():
    owner = DedicatedThread("test")
    thread = await owner.run(threading.current_thread)
    del owner
    gc.collect()
    thread.join(10)
    assert not thread.is_alive()

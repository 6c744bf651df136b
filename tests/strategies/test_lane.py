import gc
import threading

import anyio
import pytest

from lite_agent.strategies.lane import Lane


def fail():
    raise KeyError("gone")


async def test_calls_run_in_one_other_thread_and_raise_what_they_raise():
    lane = Lane("test")
    threads = {await lane.run(threading.get_ident) for _ in range(3)}
    assert len(threads) == 1 and threading.get_ident() not in threads
    with pytest.raises(KeyError, match="gone"):
        await lane.run(fail)
    assert not lane.busy


async def test_a_long_call_leaves_the_loop_free_and_a_cancel_abandons_it():
    lane, go, done = Lane("test"), threading.Event(), []
    with anyio.move_on_after(0.05) as scope:
        await lane.run(lambda: done.append(go.wait()))
    assert scope.cancelled_caught and lane.busy
    go.set()
    assert await lane.run(lambda: list(done)) == [True]


async def test_quick_calls_without_end_can_be_cancelled():
    lane = Lane("test")
    with anyio.move_on_after(0.02) as scope:
        while True:
            await lane.run(int)
    assert scope.cancelled_caught


async def test_the_thread_ends_with_the_lane():
    lane = Lane("test")
    thread = await lane.run(threading.current_thread)
    del lane
    gc.collect()
    thread.join(10)
    assert not thread.is_alive()

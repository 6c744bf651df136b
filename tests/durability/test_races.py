"""Eight processes at once, on storage that none of them has set up yet."""

from contextlib import ExitStack

import anyio
import pytest

from lite_agent import ConflictError, SessionBusyError
from lite_agent.testing import call
from tests.durability.processes import Child, Gate, in_child
from tests.support import add, replayed, scripted, texts

EIGHT = range(8)


def race(function):
    gate = Gate()

    async def racer(number):
        gate.wait()
        return await function(number)

    with ExitStack() as stack:
        children = [stack.enter_context(Child(racer, number)) for number in EIGHT]
        gate.open(len(children))
        return [child.result() for child in children]


def talker(store):
    return scripted(*[call("add", a=1, b=2), "3"] * 2, tools=[add], checkpointer=store)


@pytest.mark.slow
def test_racing_appends_each_win_a_place_of_their_own(connect):
    async def append(number):
        store, won = connect(), {}
        while len(won) < 10:
            head = await store.head("s")
            batch = [b"%d %d %d" % (number, len(won), part) for part in range(3)]
            try:
                await store.append("s", batch, head)
            except ConflictError:
                continue
            won[head] = batch
        return won

    won = sorted(item for each in race(append) for item in each.items())
    assert [head for head, _ in won] == list(range(0, 240, 3))
    assert in_child(connect().read, "s") == [entry for _, batch in won for entry in batch]


def test_racing_runs_on_one_session_leave_one_linear_log(connect):
    async def send(number):
        agent = talker(connect())
        while True:
            try:
                return (await agent.send(f"from {number}", session_id="s")).text
            except SessionBusyError:
                await anyio.sleep(0.01)

    assert race(send) == ["3"] * 8
    said = texts(in_child(messages, connect, "s"))
    assert sorted(said[::4]) == [f"from {number}" for number in EIGHT]
    assert said[2::4] == said[3::4] == ["3"] * 8


@pytest.mark.slow
def test_runs_on_eight_sessions_of_one_store_see_no_error(connect):
    async def send(number):
        async with talker(connect()) as agent:
            return [(await agent.send("Go", session_id=f"s{number}")).text for _ in range(2)]

    assert race(send) == [["3", "3"]] * 8
    assert sorted(it.id for it in in_child(connect().sessions)) == [f"s{it}" for it in EIGHT]


@pytest.mark.slow
def test_a_lock_has_one_holder_however_it_is_fought_over(connect, tmp_path):
    async def fight(number):
        store, times = connect(), 0
        while times < 5:
            try:
                async with store.lock("s"):
                    (tmp_path / "inside").mkdir()  # fails if another is inside
                    await anyio.sleep(0.001)
                    (tmp_path / "inside").rmdir()
                    times += 1
            except SessionBusyError:
                await anyio.sleep(0.001)
        return times

    assert race(fight) == [5] * 8


async def messages(connect, session_id):
    return list((await replayed(scripted(checkpointer=connect()), session_id)).messages)

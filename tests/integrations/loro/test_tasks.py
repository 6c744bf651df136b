import anyio
import pytest

from lite_agent.sdk import Tasks, create_agent
from lite_agent.sdk.tasks import TaskChange, TaskError
from lite_agent.testing import FakeProvider, call


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_tasks_made_apart_and_at_once_do_not_collide(places, anyio_backend):
    a, b = await places(2)
    async with anyio.create_task_group() as group:
        for n in range(6):
            group.start_soon((a, b)[n % 2].tasks.create, "Same", "", ())
    assert (await a.meet(b)).conflicts == ()
    assert len({it.id for it in await a.tasks.read()}) == 6


async def test_changes_of_different_fields_add_up_and_those_of_one_are_reported(places):
    a, b = await places(2)
    one, two = [(await a.tasks.create(it, "old", ())).id for it in "12"]
    await b.take(a)
    await a.tasks.update(one, TaskChange(subject="One"))
    await b.tasks.update(one, TaskChange(status="in_progress"))
    await a.tasks.update(two, TaskChange(subject="A", description="a", status="completed"))
    await b.tasks.update(two, TaskChange(subject="B", description="b", status="cancelled"))
    report = await a.meet(b)
    assert [(it.subject, it.description, it.status) for it in await a.tasks.read()] == [
        ("One", "old", "in_progress"),
        ("B", "a\n\nb", "completed"),
    ]
    assert [(it.kind, it.name) for it in report.conflicts] == [("task", two)] * 3
    assert "['A', 'B']" in report.conflicts[0].message
    assert (await a.meet(b)).conflicts == ()
    await a.tasks.update(two, TaskChange(status="pending"))
    await b.take(a)
    assert (await b.tasks.read())[1].status == "pending"


async def test_a_merged_cycle_loses_its_newest_link_for_good(places):
    a, b = await places(2)
    x, y, z = [(await a.tasks.create(it, "", ())).id for it in "xyz"]
    await b.take(a)
    await a.tasks.update(x, TaskChange(add_blocked_by=(y,)))
    await a.tasks.update(y, TaskChange(add_blocked_by=(z,)))
    await b.tasks.update(z, TaskChange(add_blocked_by=(x,)))
    (conflict,) = (await a.meet(b)).conflicts
    assert (conflict.kind, conflict.name) == ("cycle", z)
    assert [it.blocked_by for it in await b.tasks.read()] == [(y,), (z,), ()]
    await b.tasks.update(x, TaskChange(remove_blocked_by=(y,)))
    await a.take(b)
    assert [it.blocked_by for it in await a.tasks.read()] == [(), (z,), ()]


async def test_the_rules_of_a_list_hold(places):
    (a,) = await places(1)
    first = await a.tasks.create("1", "", ())
    second = await a.tasks.create("2", "", [first.id])
    revision = await a.tasks.revision()
    for id, change, cause in [
        (first.id, TaskChange(add_blocked_by=(second.id,)), "cycle"),
        (second.id, TaskChange(status="completed"), "waits for"),
        ("none", TaskChange(), "no task"),
        (first.id, TaskChange(subject="\ud800"), "surrogate"),
    ]:
        with pytest.raises(TaskError, match=cause):
            await a.tasks.update(id, change)
    assert await a.tasks.revision() == revision


async def test_an_agent_is_told_of_the_tasks_that_a_merge_brought(places):
    a, b = await places(2)
    model = FakeProvider([call("task_create", subject="Mine"), "Done.", "Seen."])
    async with create_agent(model, workdir=a.path, tasks=Tasks(a.tasks), shell=False) as agent:
        await agent.send("Plan.")
        await b.tasks.create("Theirs", "", ())
        await a.take(b)
        reminder = (await agent.send("And now?")).messages[-2].text
    assert '"Mine"' in reminder and '"Theirs"' in reminder

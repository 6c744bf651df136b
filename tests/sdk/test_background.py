import os
import re

import anyio
import pytest

from lite_agent.testing import call
from tests.support import of_type, results, texts, watch

GATED = call(
    "bash", command="echo early; until [ -e go ]; do sleep .01; done; echo late", background=True
)
ENDLESS = call("bash", command="echo $$ > pid.new; mv pid.new pid; sleep 999", background=True)


def on_job(name, **arguments):
    def step(request):
        id = re.search(r"bg_\w+", results(request.messages)[0].text)[0]
        return call(name, id=id, **arguments)

    return step


async def appears(path):
    with anyio.fail_after(30):
        while not path.exists():
            await anyio.sleep(0.01)


async def test_a_command_detaches_is_polled_and_ends_with_one_event(work, coder):
    def release(request):
        (work / "go").touch()
        return on_job("bash_output", wait=30)(request)

    async with coder(GATED, on_job("bash_output"), release, "ok", "again") as agent:
        result, events = await watch(agent, "Go")
        events += (await watch(agent, "More"))[1]
    _, running, ended = results(result.messages)
    assert running.text.startswith("[running]") and ended.text.startswith("[completed]")
    assert (running.text + ended.text).count("early") == 1 and "late" in ended.text
    assert [it.status for it in of_type(events, "background_completed")] == ["completed"]
    assert sum("has ended: completed" in text for text in texts(result.messages)) == 1


async def test_a_job_that_ends_wakes_an_idle_agent_that_has_a_subscriber(work, coder):
    events, woken = [], anyio.Event()

    def listen(event):
        events.append(event)
        if event.type == "done" and "late" in event.text:
            woken.set()

    async with coder(GATED, "started", lambda request: request.messages[-1].text) as agent:
        agent.subscribe(listen)
        await agent.send("Go")
        (work / "go").touch()
        with anyio.fail_after(30):
            await woken.wait()
    assert len(of_type(events, "background_completed")) == 1


@pytest.mark.parametrize("how", ["killed", "closed"])
async def test_nothing_outlives_a_kill_or_the_agent(work, coder, how):
    async def kill(request):
        await appears(work / "pid")
        return on_job("kill_background")(request) if how == "killed" else "left"

    tasks = len(anyio.get_running_tasks())
    async with coder(ENDLESS, kill, "ok") as agent:
        _, events = await watch(agent, "Go")
    with pytest.raises(ProcessLookupError):
        os.kill(int((work / "pid").read_text()), 0)
    if how == "closed":  # it is told with the next prompt
        _, events = await watch(agent, "Next")
    assert [it.status for it in of_type(events, "background_completed")] == ["cancelled"]
    await anyio.wait_all_tasks_blocked()
    assert len(anyio.get_running_tasks()) <= tasks


async def test_a_job_of_another_process_is_reported_as_lost_once(coder):
    async with coder(ENDLESS, "started", session_id="s") as agent:
        await agent.send("Go")
    later = coder("a", "b", session_id="s")
    await later.send("Next")
    assert sum("was lost" in text for text in texts((await later.send("Again")).messages)) == 1


async def test_one_session_cannot_reach_anothers_job(coder):
    async with coder(ENDLESS, "started", lambda _: call("kill_background", id=id), "ok") as agent:
        id = re.search(r"bg_\w+", results((await agent.send("Go")).messages)[0].text)[0]
        agent.clear()
        assert "no background job" in results((await agent.send("Go")).messages)[0].text

"""A connection reads the end of a thread's log, and tells what a reader of all of it would."""

from random import Random

import pytest

from lite_agent import Agent, ProviderError
from lite_agent.core import Splice
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import FakeProvider, call
from tests.integrations.agui.client import Thread, stream
from tests.integrations.agui.test_frontend import PAINT, asking, run_in_client
from tests.integrations.agui.test_runs import resume
from tests.support import add, scripted


class Counting(MemoryCheckpointer):
    bytes_read = 0

    async def read(self, session_id, after=0, /):
        page = await super().read(session_id, after)
        self.bytes_read += sum(map(len, page))
        return page


class Forgetful:
    async def before_model(self, ctx):
        if len(ctx.messages) > 2:
            await ctx.edit_history([Splice(0, 2)])


async def long_thread(serve, layers):
    """Two megabytes."""
    agent = scripted(*["x" * 50_000] * 40, "End.", checkpointer=Counting(), middleware=layers)
    app, thread = serve(agent), Thread()
    for n in range(40):
        order = thread.order(str(n))
        await stream(app, thread, order | {"messages": order["messages"][-1:]})
    agent.checkpointer.bytes_read = 0
    return agent, app, thread


async def test_the_next_run_in_a_process_reads_only_what_is_new(serve):
    agent, app, thread = await long_thread(serve, [])
    await stream(app, thread, thread.order("More."))
    assert thread.messages["reply-41"]["content"] == "End."
    assert agent.checkpointer.bytes_read < 10_000


async def test_a_new_process_runs_and_reconnects_from_a_snapshot(serve):
    agent, _, thread = await long_thread(serve, [Forgetful()])
    await stream(serve(agent), thread, thread.order("More."), until=bool)
    assert agent.checkpointer.bytes_read < 1_000_000
    agent.checkpointer.bytes_read = 0
    await stream(serve(agent), thread, last_event_id=thread.last_id)
    assert agent.checkpointer.bytes_read < 1_000_000
    assert (await stream(serve(agent), Thread())).messages == thread.messages


async def test_an_old_message_that_comes_again_is_no_prompt(serve):
    agent, thread = scripted("One.", "Two.", "Three."), Thread()
    app, first = serve(agent), thread.order("1")
    await stream(app, thread, first)
    await stream(app, thread, thread.order("2"))
    await stream(app, thread, thread.order("3"))
    await stream(app, thread, first | {"runId": "other"})
    assert len(agent.model.requests) == 3


async def test_a_thread_that_was_deleted_begins_anew(serve):
    agent, thread = scripted("One.", "Two."), Thread()
    app = serve(agent)
    await stream(app, thread, thread.order("1"))
    await agent.sessions.delete("local/t")
    await stream(app, thread := Thread(), thread.order("2"))
    assert list(thread.messages)[1:] == ["reply-1"]


@pytest.mark.parametrize("seed", range(6))
async def test_a_client_of_any_thread_ends_with_what_a_watcher_gets(serve, seed):
    random = Random(seed)
    refusal = ProviderError("No.", kind="bad_request")
    steps = ["Text.", "Text.", call("add", a=1, b=2), call("paint"), refusal]
    model = FakeProvider([random.choice(steps) for _ in range(99)])
    agent = Agent(model, tools=[add], middleware=asking("add"), checkpointer=MemoryCheckpointer())
    apps, thread, outcome = [serve(agent), serve(agent)], Thread(), {}
    for n in range(20):
        answers = resume(thread, True) if "interrupts" in outcome else []
        if "pendingToolCallIds" in outcome:
            run_in_client(thread)
        waits = answers or "pendingToolCallIds" in outcome
        text = None if waits and random.random() < 0.7 else str(n)
        order = thread.order(text, resume=answers, tools=[PAINT])
        await stream(random.choice(apps), thread, order, lambda _: random.random() < 0.3)
        while thread.last_id != "end":
            body = random.choice([order, None])
            await stream(random.choice(apps), thread, body, last_event_id=thread.last_id)
        outcome = thread.events[-1].get("outcome", {})
        watcher = await stream(apps[0], Thread()) if n % 5 == 4 else thread
        assert watcher.said == thread.said and list(watcher.messages) == list(thread.messages)

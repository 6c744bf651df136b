"""A client that drops goes on from its last event, in any process, and gets each message once."""

from copy import deepcopy
from random import Random

import anyio
import pytest

from lite_agent import Agent, AssistantMessage, ModelResponse, ProviderError, Reasoning, Text
from lite_agent.core import ReasoningDelta, TextDelta
from lite_agent.middleware import Retry
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import call
from tests.integrations.agui.client import Thread, ask, connect, of_type, stream
from tests.support import add, hang, scripted


class Halting:
    """Takes its time over each word, and fails half-way through some attempts."""

    model = "halting"

    def __init__(self, random):
        self.random = random

    async def complete(self, request, sink, /):
        turn = len(request.messages) // 2
        fails, words = self.random.random() < 0.3, [f"Turn {turn}", " is", " é", " over."]
        sink(ReasoningDelta("Hm."))
        for word in ["Wrong", " words"] if fails else words:
            await anyio.sleep(self.random.random() / 500)
            sink(TextDelta(word))
        if fails:
            raise ProviderError("cut", kind="network", retryable=True)
        calls = [call("add", a=turn, b=n) for n in (1, 2)] if turn < 2 else []
        return ModelResponse(AssistantMessage((Reasoning("Hm."), Text("".join(words)), *calls)))


@pytest.mark.parametrize("seed", range(8))
async def test_dropping_at_any_event_loses_and_repeats_nothing(serve, seed):
    random = Random(seed)
    layers = [Retry(attempts=50, base_delay=0.001, max_delay=0.001)]
    agent = Agent(
        Halting(random), tools=[add], middleware=layers, checkpointer=MemoryCheckpointer()
    )
    apps, thread = [serve(agent), serve(agent)], Thread()
    order = thread.order("Go.")
    await stream(apps[0], thread, order, until=bool)
    while thread.last_id != "end":
        body, last = random.choice([order, None]), thread.last_id
        app = random.choices(apps, [3, 1])[0]
        await stream(app, thread, body, lambda _: random.random() < 0.7, last_event_id=last)
    assert [text for role, text in thread.said if role == "assistant"] == [
        f"Turn {turn} is é over." for turn in range(3)
    ]
    assert list(thread.messages.items()) == list((await stream(apps[1], Thread())).messages.items())
    assert await ask(apps[0], "/threads/t/events?after=end") == (204, None)


class Stuck:
    model = "stuck"

    def __init__(self):
        self.go = anyio.Event()

    async def complete(self, request, sink, /):
        sink(TextDelta("Half"))
        await self.go.wait()
        sink(TextDelta(" and half."))
        return ModelResponse(AssistantMessage((Text("Half and half."),)))


async def test_text_streams_before_it_is_stored_and_the_run_outlives_its_client(serve):
    agent, thread = Agent(Stuck(), checkpointer=MemoryCheckpointer()), Thread()
    app = serve(agent)
    await stream(app, thread, thread.order("Go."), until=of_type("TEXT_MESSAGE_CHUNK"))
    late = await stream(app, Thread(), until=of_type("TEXT_MESSAGE_CHUNK"))
    assert late.said == thread.said == [("user", "Go."), ("assistant", "Half")]

    agent.model.go.set()
    await stream(serve(agent), thread, last_event_id=thread.last_id)
    assert [it.get("delta") for it in thread.events] == [None, "Half", " and half.", None]


async def test_a_reply_that_was_streamed_whole_is_not_followed_by_the_whole_thread(serve):
    class Lingering(Stuck):
        async def complete(self, request, sink, /):
            sink(TextDelta("All."))
            await self.go.wait()
            return ModelResponse(AssistantMessage((Text("All."),)))

    agent, thread = Agent(Lingering()), Thread()
    app = serve(agent)
    async with connect(app, "/", thread.order("Go.")) as connection:
        await connection.read(thread, of_type("TEXT_MESSAGE_CHUNK"))
        dropped = deepcopy(thread)
        agent.model.go.set()
        await connection.read(thread)
    await stream(app, dropped, last_event_id=dropped.last_id)
    assert thread.types == dropped.types == ["RUN_STARTED", "TEXT_MESSAGE_CHUNK", "RUN_FINISHED"]


class Mortal(MemoryCheckpointer):
    """Its locks die when the test says so."""

    def kill(self):
        self._held.clear()


@pytest.mark.parametrize("aborted", [None, "before", "after"])
async def test_a_run_whose_process_died_is_taken_up_by_the_one_that_is_asked(serve, aborted):
    started = anyio.Event()

    async def work():
        started.set()
        await anyio.sleep_forever()

    agent, thread = scripted(call("work"), "Saved.", tools=[work], checkpointer=Mortal()), Thread()
    await stream(serve(agent, poll=60), thread, thread.order("Go."), of_type("TOOL_CALL_CHUNK"))
    await started.wait()
    assert not await agent.sessions.is_abandoned("local/t")
    if aborted == "before":
        await agent.sessions.abort("local/t")
    agent.checkpointer.kill()

    other = serve(agent)
    if aborted == "after":
        assert (await ask(other, "/threads/t/abort", {}))[0] == 202
    await stream(other, thread, last_event_id=thread.last_id)
    assert "outcome unknown" in thread.said[2][1]
    assert thread.said[3:] == ([] if aborted else [("assistant", "Saved.")])
    assert thread.outcome == {"type": "cancelled" if aborted else "success"}


@pytest.mark.parametrize("left_over", ["end", "1"])
async def test_the_last_id_of_another_run_does_not_swallow_a_prompt(serve, left_over):
    app, thread = serve(scripted("One.", "Two.")), Thread()
    await stream(app, thread, thread.order("1"))
    await stream(app, thread, thread.order("2"), last_event_id=left_over)
    assert [text for _, text in thread.said] == ["1", "One.", "2", "Two."]


async def test_closing_ends_a_stream_of_another_process_with_no_last_event(serve):
    agent, thread = scripted(call("hang"), tools=[hang]), Thread()
    await stream(serve(agent), thread, thread.order("Go."), of_type("TOOL_CALL_CHUNK"))
    other = serve(agent)
    async with (
        connect(other, "/threads/t/events", last_event_id=thread.last_id) as connection,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(other.aclose)
        await connection.read(thread)
    assert thread.last_id != "end" and (await agent.state("local/t")).running


async def test_a_drain_lets_a_run_finish_and_starts_no_other(serve):
    agent, thread = Agent(Stuck()), Thread()
    app = serve(agent)
    async with connect(app, "/", thread.order("Go.")) as connection:
        await connection.read(thread, of_type("TEXT_MESSAGE_CHUNK"))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: app.aclose(drain=10))
            await anyio.wait_all_tasks_blocked()
            assert (await ask(app, "/", Thread("u").order("Go.")))[0] == 503
            agent.model.go.set()
            await connection.read(thread)
    assert thread.outcome == {"type": "success"}


async def test_a_run_that_no_server_began_can_be_watched(serve):
    agent, thread = scripted(call("hang"), tools=[hang]), Thread()
    async with (
        agent.run("Go.", session_id="local/t") as run,
        connect(serve(agent), "/threads/t/events") as connection,
    ):
        await connection.read(thread, lambda _: len(thread.messages) == 2)
        run.abort()
        await connection.read(thread)
    assert [role for role, _ in thread.said] == ["user", "assistant", "tool"]
    assert thread.events[0]["runId"] == thread.events[-1]["runId"]


@pytest.mark.parametrize("id", ["x", "1.2", "-1", "9" * 40, "999", "٣"])
async def test_an_id_that_is_not_ours_is_refused(serve, id):
    app, thread = serve(scripted("Hi.")), Thread()
    await stream(app, thread, thread.order("Go."))
    status, said = await ask(app, "/threads/t/events", last_event_id=id)
    assert status == 400 and "id is refused" in said["error"]

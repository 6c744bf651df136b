"""Prompts, decisions and steers, on a real Temporal server and PostgreSQL."""

import asyncio
import time
import zlib
from dataclasses import dataclass, replace
from itertools import repeat

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import PayloadCodec

from lite_agent import (
    Agent,
    Answer,
    Approve,
    ConfigError,
    DecisionError,
    Deny,
    Image,
    LiteAgentError,
    Pending,
    PendingError,
    SessionNotFoundError,
    ToolContext,
    tool,
)
from lite_agent.integrations.temporal import Fleet, agent_worker
from lite_agent.middleware import Permission
from lite_agent.sdk import create_agent
from lite_agent.strategies import MemoryCheckpointer, Policy
from lite_agent.testing import FakeProvider, call
from tests.integrations.temporal.site import Gate, until
from tests.support import add

pytestmark = pytest.mark.slow


def asking(**options):
    return [Permission(Policy(allow=["wait"], default="ask"), **options)]


async def test_a_suspended_session_holds_no_worker_and_goes_on_with_another(site):
    first = await site.worker(call("add", a=2, b=3), tools=[add], middleware=asking())
    waiting = await site.fleet.send("Add.", session_id="s")
    assert waiting.stop_reason == "suspended"
    assert waiting.pending == (await site.fleet.sessions.state("s")).pending
    assert not (await site.handle().describe()).raw_description.pending_activities
    await first.shutdown()
    assert await site.fleet.result("s") == waiting

    await site.worker("Nine.", tools=[add], middleware=asking())
    edited = Approve(by="ann", arguments={"a": 4, "b": 5})
    done = await site.fleet.decide("s", {waiting.pending[0].id: edited})
    assert (done.stop_reason, done.text, done.output) == ("stop", "Nine.", "Nine.")
    assert "9" in await site.said()
    assert (await site.handle().describe()).status.name == "COMPLETED"


async def test_deps_answers_images_and_typed_output_arrive(site):
    @dataclass
    class Order:
        size: int

    @tool(resumable=True)
    async def ask(ctx: ToolContext[str]) -> object:
        answer = await ctx.request_input("Which size?")
        return answer if isinstance(answer, Pending) else f"{ctx.deps}: {answer.value}"

    async def deps(session_id):
        return f"owner of {len(session_id)}"

    await site.worker(
        call("ask"), call("final_answer", size=7), tools=[ask], output=Order, deps=deps
    )
    id, prompt = "a/b \0\ud800é" * 100, ("Like \ud800", Image.from_bytes(b"\x89", "image/png"))
    waiting = await site.fleet.send(prompt, session_id=id)
    assert (waiting.output, waiting.pending[0].prompt) == (None, "Which size?")
    done = await site.fleet.decide(id, {waiting.pending[0].id: Answer([7])})
    assert done.output == {"size": 7}
    messages = (await site.fleet.sessions.state(id)).messages
    assert (messages[0].text, messages[0].parts[1]) == prompt
    assert messages[2].text == "owner of 700: [7]"


async def test_a_prompt_is_taken_once_and_prompts_go_in_order(site):
    await site.fleet.start("One?", session_id="s", request_id="r1")  # there is no worker yet
    await site.fleet.start("One?", session_id="s", request_id="r1")
    await site.fleet.start("Two?", session_id="s")
    await site.worker("One.", "Two.")
    assert (await site.fleet.result("s")).text == "Two."
    assert (await site.fleet.send("One?", session_id="s", request_id="r1")).text == "One."
    assert (await site.fleet.result("s")).text == "Two."
    assert await site.said() == ["One?", "One.", "Two?", "Two."]


async def test_a_decision_that_comes_before_the_run_has_suspended_is_kept(site):
    gate = Gate()
    script = [call("add", a=1, b=1), call("wait")], "Done."
    await site.worker(*script, tools=[add, gate.wait], middleware=asking())
    await site.fleet.start("Go.", session_id="s")

    async def pending():
        return (await site.fleet.sessions.state("s")).pending

    async def signalled():
        events = (await site.handle().fetch_history()).events
        return sum(it.HasField("workflow_execution_signaled_event_attributes") for it in events) > 1

    await until(pending)
    deciding = asyncio.create_task(site.fleet.decide("s", {(await pending())[0].id: True}))
    await until(signalled)
    gate.opened.set()
    assert (await deciding).text == "Done."


async def test_decisions_that_are_unknown_unfit_or_repeated_change_nothing(site):
    script = call("add", a=1, b=1), call("add", a=2, b=2), "Never."
    await site.worker(
        *script,
        tools=[add],
        middleware=[Permission(Policy(default="ask"))],
    )
    with pytest.raises(DecisionError, match="no pending call 'nope'"):
        await site.fleet.decide("nobody", {"nope": True})
    waiting = await site.fleet.send("Go.", session_id="s")
    id = waiting.pending[0].id
    with pytest.raises(DecisionError, match="no pending call 'nope'"):
        await site.fleet.decide("s", {id: True, "nope": True})
    with pytest.raises(DecisionError, match="cannot decide the approval"):
        await site.fleet.decide("s", {id: Answer("yes")})
    with pytest.raises(PendingError) as refusal:
        await site.fleet.send("And?", session_id="s")
    assert refusal.value.pending == waiting.pending
    assert await site.fleet.result("s") == waiting

    one, two = await asyncio.gather(*(site.fleet.decide("s", {id: True}) for _ in range(2)))
    assert one == two == await site.fleet.decide("s", {id: False})
    assert one.pending[0].call.arguments == {"a": 2, "b": 2}
    assert await site.endings() == ["suspended", "suspended"]


async def test_an_expiry_wakes_the_session_and_a_later_approval_is_void(site):
    await site.worker(
        call("add", a=1, b=1), "Too late.", tools=[add], middleware=asking(expires_in=0.2)
    )
    (pending,) = (await site.fleet.send("Go.", session_id="s")).pending
    await site.handle().result()
    assert time.time() >= pending.expires_at
    assert (await site.fleet.decide("s", {pending.id: True})).text == "Too late."
    assert "expired" in (await site.said())[2]
    assert await site.endings() == ["suspended", "stop"]


async def test_a_steer_reaches_the_live_run_or_begins_one(site):
    gate = Gate()
    await site.worker(call("wait"), "Blue.", "Red.", tools=[gate.wait])
    await site.fleet.start("Paint.", session_id="s")
    await gate.entered.wait()
    await site.fleet.steer("s", "In blue.")
    gate.opened.set()
    assert (await site.fleet.result("s")).text == "Blue."
    await site.fleet.steer("s", "No, red.")
    assert (await site.fleet.result("s")).text == "Red."
    assert (await site.said())[2:] == ["Through.", "In blue.", "Blue.", "No, red.", "Red."]
    assert await site.endings() == ["stop", "stop"]


async def test_the_coding_agent_runs_with_a_subagent_in_the_background(site, tmp_path):
    def reply(request):
        if request.messages[0].text == "Look.":
            return "Seen."
        if len(request.messages) == 1:
            return call("agent", prompt="Look.", background=True)
        return "Done."

    agent = create_agent(FakeProvider(repeat(reply)), workdir=tmp_path, checkpointer=site.store)
    async with agent, agent_worker(site.client, agent, task_queue=site.queue):
        assert (await site.fleet.send("Go.", session_id="s")).text == "Done."

        async def heard():
            assert (await site.fleet.send("And?", session_id="s")).text == "Done."
            return any("Seen." in it for it in await site.said())

        await until(heard)


async def test_a_history_stays_small_and_holds_no_reply_call_or_result(site):
    def echo(words: str) -> str:
        return words

    script = [call("echo", words="secret " * 9000)] * 6
    await site.worker(*script, "secret", tools=[echo], middleware=asking())
    outcome = await site.fleet.send("Go.", session_id="s")
    while outcome.pending:
        outcome = await site.fleet.decide("s", {outcome.pending[0].id: True})
    assert outcome.text == "secret"
    histories = await site.histories()
    assert len(histories) == 7
    for history in histories:
        stored = b"".join(it.SerializeToString() for it in history.events)
        assert len(history.events) < 20 and len(stored) < 6000 and b"secret" not in stored


async def test_a_payload_codec_hides_prompts_and_decisions(site):
    class Zipping(PayloadCodec):
        async def encode(self, payloads):
            packed = (zlib.compress(it.SerializeToString()) for it in payloads)
            return [Payload(metadata={"encoding": b"zlib"}, data=it) for it in packed]

        async def decode(self, payloads):
            return [Payload.FromString(zlib.decompress(it.data)) for it in payloads]

    converter = replace(pydantic_data_converter, payload_codec=Zipping())
    client = await Client.connect(site.address, data_converter=converter)
    model = FakeProvider([call("add", a=1, b=1), "Fine."])
    agent = Agent(model, tools=[add], middleware=asking(), checkpointer=site.store)
    fleet = Fleet(client, site.store, task_queue=site.queue)
    async with agent_worker(client, agent, task_queue=site.queue):
        waiting = await fleet.send("A secret.", session_id="s")
        await fleet.decide("s", {waiting.pending[0].id: Deny(reason="A secret.")})
    assert (await fleet.result("s")).text == "Fine."
    events = [it for history in await site.histories() for it in history.events]
    assert events and not any(b"secret" in it.SerializeToString() for it in events)


async def test_a_backlog_too_big_for_one_payload_loses_nothing(site):
    prompts = [letter * 500_000 for letter in "abcdefghij"]
    for prompt in prompts:
        await site.fleet.start(prompt, session_id="s")
    await site.worker(*"ABCDEFGHIJ")
    assert (await site.fleet.result("s")).text == "J"
    assert (await site.said())[::2] == prompts


async def test_mistakes_are_named(site):
    await site.worker("Hello.", deps={"s": 1, "t": 2}.__getitem__)
    await site.fleet.abort("nobody")
    with pytest.raises(SessionNotFoundError):
        await site.fleet.result("nobody")
    with pytest.raises(ConfigError, match="prompt is empty"):
        await site.fleet.send(" ", session_id="s")
    with pytest.raises(LiteAgentError, match="KeyError: 'stranger'"):
        await site.fleet.send("Hi.", session_id="stranger")
    astray = Fleet(site.client, MemoryCheckpointer(), task_queue=site.queue)
    with pytest.raises(SessionNotFoundError, match="not on the workers' storage"):
        await astray.send("Hi.", session_id="t")

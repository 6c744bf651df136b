import json
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from lite_agent import Approve, ConfigError
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import call
from tests.support import Ask, cut_after, recorder, results, scripted

GOLDEN = Path(__file__).parents[1] / "golden" / "subagent-prompt-v1.jsonl"


class Trip(BaseModel):
    origin: str = Field(alias="from", description="A city.")
    day: date
    seats: int = 1


@dataclass
class Topic:
    name: str


class Page(TypedDict):
    number: int


class Ticket(BaseModel):
    id: UUID = Field(default_factory=uuid4)


def echo(**options):
    return scripted(lambda it: it.messages[0].text).as_tool("child", "Helps.", **options)


@pytest.mark.parametrize(
    ("kind", "arguments", "sent"),
    [
        (
            Trip,
            {"from": "Å", "day": "2026-01-01"},
            {"from": "Å", "day": "2026-01-01", "seats": 1},
        ),
        (Topic, {"name": "tea"}, {"name": "tea"}),
        (Page, {"number": "3"}, {"number": 3}),
        (list[int], {"input": "[1, 2]"}, [1, 2]),
        (Topic | Page, {"input": {"number": 3}}, {"number": 3}),
    ],
)
async def test_the_child_gets_the_valid_value_as_json(kind, arguments, sent):
    agent = scripted(call("child", **arguments), "ok", tools=[echo(input=kind)], checkpointer=None)
    assert json.loads(results((await agent.send("Go")).messages)[0].text) == sent


async def test_a_bad_input_goes_back_to_the_model_and_a_good_one_to_the_prompt_function():
    async def words(trip):
        return f"From {trip.origin} in {trip.day.year}"

    child = echo(input=Trip, prompt=words)
    script = [call("child", **{"from": "Oslo", "day": it}) for it in ("soon", "2026-01-01")]
    bad, good = results((await scripted(*script, "ok", tools=[child]).send("Go")).messages)
    assert child.schema["properties"]["from"]["description"] == "A city."
    assert bad.is_error and "- day: " in bad.text
    assert good.text == "From Oslo in 2026"


async def test_an_approver_sees_the_valid_input_and_can_change_it():
    request = call("child", **{"from": "Oslo", "day": "2026-01-01", "seats": "2"})
    agent = scripted(request, "ok", tools=[echo(input=Trip)], middleware=[Ask("child")])
    (pending,) = (await agent.send("Go", session_id="s")).pending
    assert pending.call.arguments == {"from": "Oslo", "day": "2026-01-01", "seats": 2}
    edit = Approve(arguments={**pending.call.arguments, "from": "Rome"})
    result = await agent.send(session_id="s", decisions={pending.id: edit})
    assert json.loads(results(result.messages)[0].text)["from"] == "Rome"


def process(store, *middleware):
    """Each validation of a `Ticket` gives another value."""
    effect, effects = recorder()

    def reply(name):
        return lambda request: call(name) if len(request.messages) == 1 else "ok"

    child = scripted(*[reply("effect")] * 2, tools=[effect]).as_tool(
        "child", "Helps.", input=Ticket
    )
    options = {"tools": [child], "checkpointer": store, "middleware": middleware}
    return scripted(*[reply("child")] * 2, **options), effects


async def test_a_childs_approval_outlasts_a_restart():
    store = MemoryCheckpointer()
    (pending,) = (await process(store, Ask("effect"))[0].send("Go", session_id="s")).pending
    agent, effects = process(store, Ask("effect"))
    result = await agent.send(session_id="s", decisions={pending.id: True})
    assert (result.text, effects) == ("ok", [0])


async def test_a_crash_after_any_entry_never_repeats_the_childs_work():
    whole = MemoryCheckpointer()
    await process(whole)[0].send("Go", session_id="s")
    lines = await whole.read("s")
    effect_started = [at for at, it in enumerate(lines, 1) if b'"started"' in it][1]
    for count in range(2, len(lines)):
        agent, effects = process(await cut_after(whole, "s", "", count))
        assert (await agent.send(session_id="s")).text == "ok"
        assert effects == ([0] if count < effect_started else [])


async def test_a_stored_prompt_still_finds_its_finished_child():
    store = MemoryCheckpointer()
    await store.append("s", GOLDEN.read_bytes().splitlines(), 0)
    agent, effects = process(store)
    result = await agent.send(session_id="s")
    assert (results(result.messages)[0].text, effects) == ("ok", [])


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"input": MemoryCheckpointer}, "has no JSON schema"),
        ({"input": Topic, "prompt": "Study {name}"}, "prompt= is a function"),
    ],
)
def test_what_cannot_work_is_refused_at_once(options, why):
    with pytest.raises(ConfigError, match=why):
        echo(**options)

from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field

from lite_agent import ConfigError, OutputError, ToolContext
from lite_agent.testing import call
from tests.support import assert_valid, recorder, results, scripted


class Trip(BaseModel):
    city: str = Field(alias="where")
    day: date


class Node(BaseModel):
    children: list["Node"] = []


GOOD = call("final_answer", where="Oslo", day="2026-01-02")
TRIP = Trip(where="Oslo", day=date(2026, 1, 2))


async def test_a_valid_answer_ends_the_run_and_can_be_read_back():
    effect, effects = recorder()
    agent = scripted([GOOD, call("effect")], GOOD, output=Trip, tools=[effect])
    result = await agent.send("Go", session_id="s")
    assert (result.output, result.stop_reason, effects) == (TRIP, "stop", [0])
    again = scripted(output=Trip, checkpointer=agent.checkpointer)
    assert (await again.send(session_id="s")).output == TRIP
    await agent.send("More", session_id="s")
    assert_valid(agent.model.requests[-1])


@pytest.mark.parametrize(
    ("output", "arguments", "value"),
    [
        (int, {"value": "5"}, 5),
        (list[int], {"value": "[1, 2]"}, [1, 2]),
        (dict[str, int], {"value": {"a": 1}}, {"a": 1}),
        (Literal["a", "b"], {"value": "b"}, "b"),
        (Trip | None, {"value": None}, None),
        (Node, {"children": [{}]}, Node(children=[Node()])),
    ],
)
async def test_any_type_that_pydantic_validates_is_an_output(output, arguments, value):
    agent = scripted(call("final_answer", **arguments), output=output)
    assert (await agent.send("Go")).output == value
    assert agent.tools[0].schema["type"] == "object"


async def test_an_invalid_or_missing_answer_is_sent_back():
    agent = scripted(call("final_answer", where="Oslo"), "It is Oslo.", GOOD, output=Trip)
    result = await agent.send("Go")
    assert result.output == TRIP
    assert "day: Field required" in results(result.messages)[0].text
    assert "final_answer" in agent.model.requests[2].messages[-1].text


async def test_an_answer_written_as_json_text_is_taken():
    text = '```json\n{"where": "Oslo", "day": "2026-01-02"}\n```'
    assert (await scripted(text, output=Trip).send("Go")).output == TRIP


@pytest.mark.parametrize("bad", ["No.", "", call("final_answer", where=5)])
async def test_repair_is_bounded_and_the_session_goes_on(bad):
    agent = scripted(bad, bad, bad, GOOD, output=Trip)
    with pytest.raises(OutputError, match="3 tries"):
        await agent.send("Go", session_id="s")
    assert (await agent.send(session_id="s")).output == TRIP


async def test_a_run_that_ends_without_output_says_so_when_it_is_read():
    result = await scripted("No.", output=Trip, max_turns=1).send("Go")
    with pytest.raises(OutputError, match="max_turns"):
        _ = result.output


def test_a_type_with_no_schema_is_refused():
    with pytest.raises(ConfigError, match="output="):
        scripted(output=type("Opaque", (), {}))


class Invoice(BaseModel):
    total: Annotated[int, AfterValidator(lambda total: total + 5)]


@pytest.mark.parametrize(
    ("output", "value", "totals"),
    [
        (Invoice, Invoice(total=100), [105]),
        (list[Invoice], [Invoice(total=1), Invoice(total=2)], [6, 7]),
        (Invoice, {"total": 100}, [105]),
    ],
)
async def test_what_a_tool_finishes_with_is_validated_once(output, value, totals):
    async def bill(ctx: ToolContext):
        ctx.finish(value)

    agent = scripted(call("bill"), tools=[bill], output=output)
    for _ in range(2):  # the second answer comes from the log
        found = (await agent.send("Go", session_id="s", request_id="r")).output
        assert [it.total for it in (found if isinstance(found, list) else [found])] == totals

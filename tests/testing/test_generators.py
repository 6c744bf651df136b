import datetime
from typing import Annotated, Literal

import pytest
from hypothesis import Phase, find, given, settings
from pydantic import BaseModel, Field

from lite_agent import Agent
from lite_agent.core import repair_history
from lite_agent.middleware import Retry
from lite_agent.testing import FakeProvider
from lite_agent.testing.generators import histories, scripts
from lite_agent.testing.schema_values import values_for

few = settings(max_examples=15)


class Node(BaseModel):
    weight: Annotated[float, Field(gt=0, le=1)]
    children: list["Node"] = []
    next: "Node | None" = None


def plan(
    day: datetime.date,
    count: Annotated[int, Field(ge=1, lt=4)],
    mode: Literal["a", "b"],
    pair: tuple[int, str],
    tree: Node | None = None,
) -> str:
    """Make a plan."""
    return "planned"


def results(script):
    agent = Agent(FakeProvider(script), tools=[plan], middleware=[Retry(9, base_delay=0)])
    result = agent.send_sync("Go")
    assert result.text == script[-1]
    return [part for it in result.messages if it.role == "tool" for part in it.parts]


@few
@given(histories())
def test_a_history_needs_no_repair_and_awaits_a_reply(history):
    assert repair_history(history)[1] == []
    assert history[-1].role != "assistant"


def test_unpaired_histories_need_repair():
    quick = settings(phases=[Phase.generate])
    assert find(histories(paired=False), lambda it: repair_history(it)[1], settings=quick)


@few
@given(scripts([plan], max_turns=2))
def test_a_scripts_calls_fit_their_tool(script):
    assert {result.text for result in results(script)} <= {"planned"}


@pytest.mark.parametrize("is_error", [False, True])
def test_scripts_with_faults_hold_good_and_bad_calls_and_still_end(is_error):
    def has_one(script):
        return any(result.is_error == is_error for result in results(script))

    assert find(scripts([plan], faults=True), has_one, settings=settings(phases=[Phase.generate]))


FIRST = {"type": "integer", "minimum": -5, "exclusiveMinimum": 0, "maximum": 2.5}


@few
@given(values_for({"anyOf": [FIRST, {"$ref": "#/anyOf/0"}]}))
def test_a_reference_may_lead_into_a_list_and_the_tighter_bound_holds(value):
    assert value in (1, 2)

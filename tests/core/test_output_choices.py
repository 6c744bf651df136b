import json
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from lite_agent import (
    Agent,
    ConfigError,
    OutputError,
    Structured,
    ToolContext,
    ToolError,
    middleware,
)
from lite_agent.codecs import CodeCodec, ReActCodec
from lite_agent.core import AssistantMessage, ModelResponse
from lite_agent.core.events import ToolCallDelta
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.strategies.providers.wire.response_schema import anthropic_can_hold, openai_format
from lite_agent.testing import FakeProvider, call
from tests.support import Ask, cut_after, of_type, recorder, results, scripted, watch


@dataclass
class Approved:
    reason: str


@dataclass
class Rejected:
    reason: str


class Tree(BaseModel):
    label: str = "leaf"
    children: list["Tree"] = []


Verdict = Approved | Rejected
NO = call("final_answer_Rejected", reason="late")
NO_AS_TEXT = '{"answer": {"Rejected": {"reason": "late"}}}'
WAYS = [("tool", NO), ("native", NO_AS_TEXT), ("prompt", f"```json\n{NO_AS_TEXT}\n```")]
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
GOLDEN = Path(__file__).parents[1] / "golden" / "output-verdict-v1.jsonl"


async def reread(agent, output):
    again = scripted(output=output, checkpointer=agent.checkpointer)
    return (await again.send(session_id="s")).output


@pytest.mark.parametrize("union", [Verdict, Annotated[Verdict, Field(description="It")]])
@pytest.mark.parametrize(("by", "reply"), WAYS)
async def test_a_union_comes_back_as_the_member_chosen(union, by, reply):
    agent = scripted(reply, output=Structured(union, by=by))
    result, events = await watch(agent, "Go", session_id="s")
    assert result.output == events[-1].output == Rejected("late")
    assert json.loads(events[-1].to_json())["output"] == {"reason": "late"}
    last = of_type(events, "output_delta")[-1]
    assert (last.partial, last.choice) == ({"reason": "late"}, "Rejected")
    assert await reread(agent, Structured(union, by=by)) == Rejected("late")


async def test_json_that_could_be_either_member_is_sent_back():
    agent = scripted('{"reason": "late"}', NO, output=Verdict)
    assert (await agent.send("Go")).output == Rejected("late")


async def test_the_member_that_a_tool_finishes_with_is_read_back():
    async def judge(ctx: ToolContext):
        ctx.finish(Rejected("late"))

    agent = scripted(call("judge"), tools=[judge], output=Verdict)
    await agent.send("Go", session_id="s")
    assert await reread(agent, Verdict) == Rejected("late")


async def test_an_answer_that_was_stored_without_a_choice_is_read_as_the_union():
    agent = scripted(call("final_answer", reason="ok"), output=Approved)
    await agent.send("Go", session_id="s")
    assert await reread(agent, Tree | Approved) == Approved("ok")


@pytest.mark.parametrize(
    ("by", "reply", "output"),
    [
        ("tool", "Which day?", "Which day?"),
        ("tool", call("final_answer", value="2026-01-02"), date(2026, 1, 2)),
        ("prompt", "42", "42"),
        ("prompt", "{day} is missing", "{day} is missing"),
        ("prompt", '{"value": "2026-01-02"}', date(2026, 1, 2)),
        ("native", '{"answer": {"str": "Which day?"}}', "Which day?"),
    ],
)
async def test_a_union_with_str_takes_text(by, reply, output):
    agent = scripted(reply, output=Structured(date | str, by=by))
    assert (await agent.send("Go")).output == output


async def test_a_json_schema_stands_for_a_type():
    agent = scripted(call("final_answer", n="x"), call("final_answer", n=1), output=SCHEMA)
    result = await agent.send("Go")
    assert result.output == {"n": 1}
    assert "n: 'x' is not of type 'integer'" in results(result.messages)[0].text
    listed = Structured({"type": "array", "items": SCHEMA}, by="prompt")
    agent = scripted('{"value": [{}]}', '{"value": [{"n": 2}]}', output=listed)
    assert (await agent.send("Go")).output == [{"n": 2}]
    with pytest.raises(ConfigError, match="no JSON Schema"):
        scripted(output={"type": "thing"})


@pytest.mark.parametrize("kind", [Tree, Verdict, Tree | Approved | None, list[Tree]])
async def test_native_output_has_a_strict_schema_and_no_tool(kind):
    agent = scripted("?", output=Structured(kind, by="native"), max_turns=1)
    await agent.send("Go")
    (request,) = agent.model.requests
    assert not request.tools
    assert openai_format(request.settings.response_schema, "api.openai.com")["strict"]
    assert anthropic_can_hold(request.settings.response_schema)


async def test_native_output_is_refused_where_it_is_known_to_be_lacking():
    native, old = Structured(Tree, by="native"), FakeProvider()
    for old.model in ("claude-3-5-haiku-latest", "gpt-4-turbo"):
        with pytest.raises(ConfigError, match="no native structured output"):
            Agent(old, output=native)
    with pytest.raises(ConfigError, match="no native structured output"):
        await scripted(output=native).send("Go", model=old)
    with pytest.raises(ConfigError, match="ReActCodec"):
        scripted(output=native, codec=ReActCodec())


def picky(seen):
    async def validator(ctx, verdict):
        seen.append(verdict.reason)
        if verdict.reason == "late":
            raise ToolError("Say how late.")
        return Rejected(verdict.reason.upper())

    return validator


@pytest.mark.parametrize(("by", "reply"), WAYS)
async def test_a_validator_sees_each_answer_once_across_crashes(by, reply):
    seen, better = [], NO_AS_TEXT.replace("late", "a day")
    better = call(NO.name, reason="a day") if by == "tool" else better
    output = Structured(Verdict, by=by, validator=picky(seen))
    agent = scripted(reply, better, output=output)
    assert (await agent.send("Go", session_id="s")).output == Rejected("A DAY")
    assert "Say how late." in agent.model.requests[1].messages[-1].text
    assert await reread(agent, output) == Rejected("A DAY")
    assert seen == ["late", "a day"]
    for marker, expected in [('"replied"', ["late", "a day"]), ("output.verdict", ["a day"])]:
        seen.clear()
        crashed = await cut_after(agent.checkpointer, "s", marker)
        resumed = scripted(better, output=output, checkpointer=crashed)
        assert (await resumed.send(session_id="s")).output == Rejected("A DAY")
        assert seen == expected


async def test_stored_verdicts_are_read():
    store, seen = MemoryCheckpointer(), []
    await store.append("s", GOLDEN.read_bytes().splitlines(), 0)
    agent = scripted(output=Structured(Verdict, validator=picky(seen)), checkpointer=store)
    assert ((await agent.send(session_id="s")).output, seen) == (Rejected("A DAY"), [])


async def test_an_answer_that_was_sent_back_is_no_output():
    output = Structured(Verdict, validator=picky([]))
    result, events = await watch(scripted(NO, output=output), "Go", max_turns=1)
    assert events[-1].output is None
    with pytest.raises(OutputError):
        _ = result.output
    with pytest.raises(OutputError, match="Say how late"):
        await scripted(NO, NO, NO, output=output).send("Go")
    with pytest.raises(ConfigError, match="validator gave False"):
        await scripted(NO, output=Structured(Verdict, validator=lambda *_: False)).send("Go")


async def test_an_answer_beside_a_call_that_waits_is_validated_after_the_approval():
    (effect, _), seen = recorder(), []
    output = Structured(Verdict, validator=picky(seen))
    options = {"tools": [effect], "middleware": [Ask("effect")], "output": output}
    agent = scripted([NO, call("effect")], **options)
    (pending,) = (await agent.send("Go", session_id="s")).pending
    later = scripted(call(NO.name, reason="x"), checkpointer=agent.checkpointer, **options)
    result = await later.send(session_id="s", decisions={pending.id: True})
    assert (result.output, seen) == (Rejected("X"), ["late", "x"])


async def test_the_entry_agents_validator_checks_a_targets_answer():
    answers = [call("final_answer", reason=it) for it in ("late", "x")]
    target = Agent(FakeProvider(answers), name="judge", output=Rejected)
    output = Structured(Verdict, validator=picky([]))
    agent = scripted(call("transfer_to_judge"), handoffs=[target], output=output)
    assert (await agent.send("Go")).output == Rejected("X")


async def test_one_runs_output_may_be_structured():
    result = await scripted(NO_AS_TEXT).send("Go", output=Structured(Verdict, by="prompt"))
    assert result.output == Rejected("late")


class Trickle:
    model = "trickle"

    def __init__(self, value):
        self.value = value

    async def complete(self, request, sink):
        text = json.dumps({"value": self.value})
        for at in range(0, len(text), 4):
            sink(ToolCallDelta(0, "" if at else "final_answer", text[at : at + 4]))
        return ModelResponse(AssistantMessage((call("final_answer", value=self.value),)))


@pytest.mark.parametrize("size", [300, 3000])
async def test_partial_values_grow_to_the_whole_and_their_sum_is_linear(size):
    value = [f"item {n}" for n in range(size)]
    _, events = await watch(Agent(Trickle(value), output=list[str]), "Go")
    partials = [it.partial for it in of_type(events, "output_delta")]
    assert any(len(it) == 1 and it != value[:1] for it in partials)
    assert partials[-1] == value
    assert sum(map(len, partials)) < 110 * size


@pytest.mark.parametrize(("by", "reply"), WAYS)
async def test_what_a_guardrail_withholds_is_in_no_partial_value(by, reply):
    def mask(ctx, text):
        hidden = text.replace("late", "***")
        return (
            middleware.Verdict("pass")
            if hidden == text
            else middleware.Verdict("rewrite", text=hidden)
        )

    layers = [middleware.Guardrail(answer=mask)]
    agent = scripted(reply, output=Structured(Verdict, by=by), middleware=layers)
    result, events = await watch(agent, "Go")
    assert result.output == Rejected("***")
    assert [it.partial for it in of_type(events, "output_delta")] == [{"reason": "***"}]


@pytest.mark.parametrize(("name", "held"), [("granite", [0, 0, 1]), ("gpt-5", [1, 1, 1])])
async def test_a_schema_that_could_forbid_tools_waits_for_an_answer_that_does_not_fit(name, held):
    class Unknown:
        model, fake = name, FakeProvider([call("effect"), "No.", NO_AS_TEXT])
        complete = fake.complete

    agent = Agent(Unknown(), tools=[recorder()[0]], output=Structured(Verdict, by="native"))
    assert (await agent.send("Go")).output == Rejected("late")
    assert [bool(it.settings.response_schema) for it in Unknown.fake.requests] == held


async def test_a_union_is_given_under_the_code_codec():
    reply = json.dumps({"thinking": "", "code": "", "response": NO_AS_TEXT})
    result = await scripted(reply, output=Verdict, codec=CodeCodec()).send("Go")
    assert result.output == Rejected("late")


@pytest.mark.parametrize(
    ("text", "output"), [('{"reason": "ok"}', Approved("ok")), ('{"a": 1}', '{"a": 1}')]
)
async def test_text_is_another_member_than_str_only_if_it_is_its_json(text, output):
    assert (await scripted(text, output=Approved | str).send("Go")).output == output

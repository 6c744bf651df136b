import json
import re
from dataclasses import dataclass
from pathlib import Path

import anyio
import pytest

from lite_agent import (
    Agent,
    ConfigError,
    LiteAgentError,
    ProviderError,
    Reasoning,
    Structured,
    ToolContext,
)
from lite_agent.middleware import Audit, Guardrail, Retry, Verdict
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import FakeProvider, call
from tests.support import add, assert_valid, of_type, scripted, watch

CARD = "4111-1111-1111-1234"
BAD, GOOD = f"Certainly: {CARD}.", "It ends in 1234."


@dataclass
class Card:
    number: str


def lookup() -> str:
    return BAD


def on_cards(action):
    def check(ctx, text):
        if CARD in text:
            return Verdict(action, "No cards.", text=text.replace(CARD, "[card]"))
        return None

    return check


@pytest.fixture(params=[1, -1], ids=["audit last", "audit first"])
def guarded(request, tmp_path):
    """Runs an agent, and requires that the card is in no event, entry or audit record."""

    async def run(guardrail, *script, prompt="Which card?", **options):
        layers = [guardrail, Audit(tmp_path / "audit", deltas=True)][:: request.param]
        agent = scripted(*script, middleware=layers, **options)
        result, events = await watch(agent, prompt, session_id="s")
        log = b"".join(await agent.checkpointer.read("s")).decode()
        audit = (tmp_path / "audit").read_text()
        for written in (log, audit, "".join(event.to_json() for event in events)):
            assert "guardrail" in written and CARD not in written
        assert all(it.text in audit for it in result.messages if it.role == "user")
        return agent, result, "".join(it.text for it in of_type(events, "text_delta"))

    return run


@pytest.mark.parametrize("action", ["stop", "retry"])
async def test_a_stopped_prompt_reaches_no_model_and_the_session_goes_on(guarded, action):
    agent, result, _ = await guarded(Guardrail(prompt=on_cards(action)), GOOD, prompt=BAD)
    assert (result.stop_reason, agent.model.requests) == ("refusal", [])
    assert result.stop_details == {"type": "guardrail", "on": "prompt", "reason": "No cards."}
    after = await agent.send("Hi", session_id="s")
    assert [it.text for it in after.messages] == ["Hi", GOOD]


async def test_a_prompt_is_rewritten(guarded):
    agent, _, _ = await guarded(Guardrail(prompt=on_cards("rewrite")), GOOD, prompt=BAD)
    assert agent.model.requests[0].messages[0].text == "Certainly: [card]."


@pytest.mark.parametrize(
    ("action", "told", "reason"),
    [
        ("rewrite", "[card]", "stop"),
        ("retry", "No cards.", "stop"),
        ("stop", "withheld", "refusal"),
    ],
)
async def test_a_tools_result_is_checked(guarded, action, told, reason):
    guardrail = Guardrail(tool_result=on_cards(action))
    _, result, _ = await guarded(guardrail, call("lookup"), GOOD, tools=[lookup])
    assert told in result.messages[2].text
    assert result.stop_reason == reason


async def test_the_results_of_a_subagents_tools_are_checked(guarded):
    helper = Agent(FakeProvider([call("lookup"), GOOD]), tools=[lookup])
    tools = [helper.as_tool("ask", "Ask.")]
    guardrail = Guardrail(tool_result=on_cards("stop"))
    _, result, _ = await guarded(guardrail, call("ask", prompt="Look."), tools=tools)
    assert result.stop_details["on"] == "tool_result"


@pytest.mark.parametrize("bad", [BAD, [BAD, call("add", a=1, b=2)]])
async def test_an_answer_is_asked_for_again(guarded, bad):
    guardrail = Guardrail(answer=on_cards("retry"))
    agent, result, shown = await guarded(guardrail, bad, GOOD, tools=[add])
    assert shown == result.text == GOOD
    assert "No cards." in agent.model.requests[1].messages[-1].text
    assert_valid(agent.model.requests[1])


@pytest.mark.parametrize(("action", "calls"), [("retry", 2), ("stop", 1)])
async def test_an_answer_that_never_passes_stops_the_run(guarded, action, calls):
    _, result, shown = await guarded(Guardrail(answer=on_cards(action), retries=1), BAD, BAD)
    assert (result.stop_reason, result.text, shown) == ("refusal", "", "")
    assert (result.stop_details["reason"], result.usage.model_calls) == ("No cards.", calls)


@pytest.mark.parametrize(("said", "left"), [(BAD, "Certainly: [card]."), (GOOD, GOOD)])
async def test_reasoning_does_not_give_the_text_away(guarded, said, left):
    _, result, shown = await guarded(Guardrail(answer=on_cards("rewrite")), [Reasoning(BAD), said])
    assert shown == result.text == left


@pytest.mark.parametrize(("action", "number"), [("rewrite", "[card]"), ("retry", "1234")])
async def test_a_typed_answer_is_checked(guarded, action, number):
    script = [call("final_answer", number=it) for it in (CARD, "1234")]
    _, result, _ = await guarded(Guardrail(answer=on_cards(action)), *script, output=Card)
    assert result.output == Card(number)


async def test_a_guardrail_outlasts_a_handoff(guarded):
    billing = Agent(FakeProvider([BAD, GOOD]), name="billing")
    guardrail = Guardrail(answer=on_cards("retry"))
    _, result, _ = await guarded(guardrail, call("transfer_to_billing"), handoffs=[billing])
    assert (result.agent, result.text) == ("billing", GOOD)


async def test_a_checking_agent_leaves_only_its_usage_and_action(guarded):
    script = [
        call("final_answer", action="rewrite"),  # which lacks its text, and is sent back
        call("final_answer", action="retry", reason=f"It has {CARD}."),
    ]
    store = MemoryCheckpointer()
    judge = Agent(FakeProvider(script, model="judge"), checkpointer=store)
    _, result, _ = await guarded(Guardrail(tool_result=judge), call("lookup"), GOOD, tools=[lookup])
    assert result.usage_by_model["judge"].model_calls == 2
    assert judge.model.requests[0].messages[0].text == BAD
    assert not await judge.sessions.list()


async def test_a_checking_agents_reason_is_in_the_result_alone(guarded):
    judge = Agent(FakeProvider([call("final_answer", action="stop", reason=BAD)]))
    _, result, _ = await guarded(Guardrail(answer=judge), BAD)
    assert result.stop_details["reason"] == BAD


@pytest.mark.parametrize("on", ["tool_result", "answer"])
@pytest.mark.parametrize("check", [lambda ctx, text: int(text), lambda ctx, text: False])
async def test_a_broken_check_fails_the_run_and_withholds(on, check):
    first = BAD if on == "answer" else call("lookup")
    agent = scripted(first, tools=[lookup], middleware=[Guardrail(**{on: check})])
    with pytest.raises(LiteAgentError, match="check") as raised:
        await agent.send("Hi", session_id="s")
    assert CARD not in str(raised.value) + b"".join(await agent.checkpointer.read("s")).decode()


@pytest.mark.parametrize("on", ["tool_result", "answer"])
async def test_an_abort_keeps_nothing_unchecked(on):
    checking = anyio.Event()

    async def stalls(ctx, text):
        checking.set()
        await anyio.sleep_forever()

    first = BAD if on == "answer" else call("lookup")
    agent = scripted(first, tools=[lookup], middleware=[Guardrail(**{on: stalls})])
    async with agent.run("Hi", session_id="s") as run:
        await checking.wait()
        run.abort()
        events = "".join([event.to_json() async for event in run])
    assert CARD not in events + b"".join(await agent.checkpointer.read("s")).decode()


@pytest.mark.parametrize("order", [1, -1])
async def test_a_reply_that_is_cut_off_is_not_shown(order):
    layers = [Guardrail(answer=on_cards("stop")), Retry(base_delay=0)][::order]
    agent = scripted([BAD, ProviderError("cut", "cut_stream")], GOOD, middleware=layers)
    _, events = await watch(agent, "Hi")
    assert [it.text for it in of_type(events, "text_delta")] == [GOOD]


def test_bad_options_are_refused(tmp_path):
    audited = Agent(FakeProvider(), middleware=[Audit(tmp_path / "audit")])
    for options, words in [
        ({}, "at least"),
        ({"answer": "x"}, "answer="),
        ({"answer": lambda text: None}, r"answer= .*\(ctx, text\): too many"),
        ({"tool_result": lambda ctx, text, more: None}, "tool_result= .*'more'"),
        ({"prompt": audited}, "Audit"),
    ]:
        with pytest.raises(ConfigError, match=words):
            Guardrail(**options)


async def test_a_steer_is_checked():
    async def wait() -> str:
        run.steer(BAD)
        return "ok"

    layers = [Guardrail(prompt=on_cards("stop"))]
    agent = scripted(call("wait"), GOOD, tools=[wait], middleware=layers)
    async with agent.run("Hi", session_id="s") as run:
        events = "".join([event.to_json() async for event in run])
    assert (await run.result()).stop_details["on"] == "prompt"
    assert CARD not in events + b"".join(await agent.checkpointer.read("s")).decode()


async def test_a_verdict_is_noted_in_version_1():
    agent = scripted(BAD, middleware=[Guardrail(answer=on_cards("stop"))])
    await agent.send("Hi", session_id="s")
    golden = json.loads((Path(__file__).parents[1] / "golden/guardrail-v1.json").read_text())
    assert (await agent.sessions.state("s")).entries("guardrail") == [golden]


NOTE = 'Dear\nMüller\t😀, see "C:\\new".'
MASKED = NOTE.replace("Müller", "[name]")


def mask_name(ctx, text):
    if (masked := re.sub(r"\bMüller\b", "[name]", text)) != text:
        return Verdict("rewrite", text=masked)
    return None


@pytest.mark.parametrize(
    ("by", "reply"),
    [
        ("tool", call("final_answer", number=NOTE)),
        ("native", json.dumps({"number": NOTE})),
        ("prompt", f"```json\n{json.dumps({'number': NOTE}, indent=2)}\n```"),
    ],
)
async def test_a_json_escape_hides_no_word_of_an_answer(by, reply):
    guardrail = Guardrail(answer=mask_name)
    agent = scripted(reply, output=Structured(Card, by=by), middleware=[guardrail])
    result, events = await watch(agent, "Write it.")
    assert result.output == Card(MASKED)
    assert "ller" not in "".join(event.to_json() for event in events)


async def test_a_json_escape_hides_no_word_of_a_cut_answer():
    script = json.dumps({"number": NOTE})[:-4], '{"number": "1"}'
    output = Structured(Card, by="prompt")
    agent = scripted(*script, output=output, middleware=[Guardrail(answer=mask_name)])
    _, events = await watch(agent, "Write it.")
    assert "ller" not in "".join(event.to_json() for event in events)


@pytest.mark.parametrize(
    ("returned", "expected"),
    [
        ({"note": NOTE}, {"note": MASKED}),
        ([1, NOTE], [1, MASKED]),
        (f"[1] {NOTE}", f"[1] {MASKED}"),  # no JSON, so its backslash is no escape
    ],
)
async def test_a_json_escape_hides_no_word_of_a_result(returned, expected):
    def read():
        return returned

    guardrail = Guardrail(tool_result=mask_name)
    result = await scripted(call("read"), "Done.", tools=[read], middleware=[guardrail]).send("Go")
    assert result.messages[-2].parts[0].value == expected


@pytest.mark.parametrize("on", ["answer", "tool_result"])
@pytest.mark.parametrize("action", ["stop", "retry", "rewrite"])
@pytest.mark.parametrize("value", [BAD, {"card": CARD}])
async def test_what_a_tool_finishes_with_is_checked(on, action, value):
    async def conclude(ctx: ToolContext):
        ctx.finish(value)

    layers = [Guardrail(**{on: on_cards(action)})]
    agent = scripted(call("conclude"), GOOD, tools=[conclude], middleware=layers)
    result, events = await watch(agent, "Go", session_id="s")
    seen = "".join(it.to_json() for it in events) + (await agent.sessions.export("s")).decode()
    assert CARD not in seen
    assert result.stop_reason == ("refusal" if action == "stop" else "stop")

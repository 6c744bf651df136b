import pytest
from pydantic import BaseModel

from lite_agent import ConfigError, DecisionError
from lite_agent.testing import FakeProvider, call
from tests.support import Ask, add, cut_after, recorder, scripted


class Invoice(BaseModel):
    total: int


async def test_overrides_hold_for_one_run():
    effect, _ = recorder()
    other = FakeProvider([call("final_answer", total=3)], model="other")
    agent = scripted("Mine.", system="Own.", tools=[add])
    result = await agent.send("Go", model=other, system="Other.", tools=[effect], output=Invoice)
    assert (result.output, list(result.usage_by_model)) == (Invoice(total=3), ["other"])
    assert (await agent.send("Go")).output == "Mine."
    asked = [
        (it.system, [t.name for t in it.tools]) for it in (*other.requests, *agent.model.requests)
    ]
    assert asked == [("Other.", ["effect", "final_answer"]), ("Own.", ["add"])]


async def test_a_typed_agent_can_give_text_for_one_run():
    agent = scripted("Words.", output=Invoice)
    assert (await agent.send("Go", output=str)).output == "Words."
    assert agent.model.requests[0].tools == ()


async def test_an_approval_needs_the_overrides_again():
    (real, paid), (dry_run, pretended) = recorder("pay"), recorder("pay")
    agent = scripted(call("pay"), "ok", tools=[real], middleware=[Ask("pay")])
    (pending,) = (await agent.send("Go", session_id="s", tools=[dry_run])).pending
    with pytest.raises(DecisionError, match="tools="):
        await agent.send(session_id="s", decisions={pending.id: True})
    await agent.send(session_id="s", decisions={pending.id: True}, tools=[dry_run])
    assert (paid, pretended) == ([], [0])


async def test_after_a_crash_a_call_to_an_overriding_tool_does_not_run_the_agents_own():
    (real, paid), (dry_run, _) = recorder("pay"), recorder("pay")
    first = scripted(call("pay"), "ok", tools=[real])
    await first.send("Go", session_id="s", tools=[dry_run])
    store = await cut_after(first.checkpointer, "s", '"replied"')
    result = await scripted("ok", tools=[real], checkpointer=store).send(session_id="s")
    assert (result.text, paid) == ("ok", [])


@pytest.mark.parametrize("override", [{"model": 3}, {"system": 3}, {"tools": "add"}])
def test_a_bad_override_is_refused_at_once(override):
    with pytest.raises(ConfigError):
        scripted().run("Go", **override)

from examples.handoff import ROLES, Handoff, help_desk
from lite_agent import Agent
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import FakeProvider, call
from tests.support import Ask, cut_after, results

RECEPTION = (ROLES["reception"].system, ["hand_off"])
BILLING = (ROLES["billing"].system, ["hand_off", "refund"])


def speakers(model):
    return [(request.system, [tool.name for tool in request.tools]) for request in model.requests]


async def test_each_handoff_swaps_the_prompt_and_the_tools_for_the_next_turn():
    model = FakeProvider([call("hand_off", to="billing"), call("hand_off", to="reception"), "Hi."])
    await help_desk(model, MemoryCheckpointer()).send("Hello")
    assert speakers(model) == [RECEPTION, BILLING, RECEPTION]


async def test_reception_can_neither_refund_nor_hand_off_to_a_stranger():
    model = FakeProvider([call("refund", order=1), call("hand_off", to="nobody"), "Sorry."])
    result = await help_desk(model, MemoryCheckpointer()).send("Refund me.")
    assert [it.is_error for it in results(result.messages)] == [True, True]
    assert speakers(model) == [RECEPTION] * 3


async def test_a_handoff_survives_a_crash_and_belongs_to_its_session():
    sessions = MemoryCheckpointer()
    before = FakeProvider([call("hand_off", to="billing"), "Which order?"])
    await help_desk(before, sessions).send("I was charged twice.", session_id="ada")

    after = FakeProvider([call("refund", order=42), "Done.", "Hello."])
    restarted = help_desk(after, await cut_after(sessions, "ada", "You are now billing."))
    result = await restarted.send(session_id="ada")
    await restarted.send("Hi", session_id="bob")

    assert results(result.messages)[-1].text == "Order 42 is refunded."
    assert speakers(after) == [BILLING, BILLING, RECEPTION]


async def test_a_refund_that_waits_for_approval_is_found_again_after_a_restart():
    options = {"middleware": [Handoff(), Ask("refund")], "checkpointer": MemoryCheckpointer()}
    before = FakeProvider([call("hand_off", to="billing"), call("refund", order=7)])
    (pending,) = (await Agent(before, **options).send("Refund 7.", session_id="ada")).pending

    restarted = Agent(FakeProvider(["Done."]), **options)
    result = await restarted.send(session_id="ada", decisions={pending.id: True})
    assert results(result.messages)[-1].text == "Order 7 is refunded."

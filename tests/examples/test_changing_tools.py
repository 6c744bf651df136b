from examples.changing_tools import Basket, shop
from lite_agent.testing import FakeProvider, call
from tests.support import results


async def test_check_out_works_only_in_turns_that_begin_with_a_filled_basket():
    script = [call("check_out"), call("add_item", item="tea"), call("check_out"), call("check_out")]
    model, basket = FakeProvider([*script, "Done."]), Basket()
    result = await shop(model).send("Tea, please.", deps=basket)

    offered = ["check_out" in [tool.name for tool in it.tools] for it in model.requests]
    assert offered == [False, False, True, False, False]
    early, _, ordered, late = results(result.messages)
    assert ordered.text == "Ordered tea."
    assert early.text == late.text
    assert early.is_error and "no tool named 'check_out'" in early.text
    assert basket.items == []


async def test_one_agent_offers_each_run_its_own_tools():
    model = FakeProvider(["Hello.", "Hello."])
    agent = shop(model)
    await agent.send("Hi", deps=Basket(["tea"]))
    await agent.send("Hi", deps=Basket())
    assert [len(request.tools) for request in model.requests] == [2, 1]

"""Guards that cannot apply are refused or told of, and those that can are left alone."""

import pytest
from pydantic import BaseModel

from lite_agent import ConfigError, ToolContext, tool
from lite_agent.codemode import Capability, CodeMode
from lite_agent.middleware import Permission
from lite_agent.strategies import LayeredPolicy, Policy, Rule, bash_command, file_path
from lite_agent.testing import call
from tests.support import recorder, scripted, watch

BIG = {"greater": 10}


class Line(BaseModel):
    price: int
    parts: list["Line"] = []


def pay(amount: int, lines: list[Line] | None = None, notes: dict[str, str] | None = None) -> str:
    return "Paid."


def named(name):
    return recorder(name)[0]


def guarded(policy, *script, tools=(pay,)):
    policy = Policy(rules=[policy], default="allow") if isinstance(policy, Rule) else policy
    return scripted(*script, "Done.", tools=tools, middleware=[Permission(policy)])


async def notes(agent):
    _, events = await watch(agent, "Go")
    return [it.message for it in events if it.type == "diagnostic" and it.code == "unused_rule"]


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        (Rule("deny", "pya"), "mean 'pay'"),
        (Rule("ask", ["pay", "pays"]), "mean 'pay'"),
        (Rule("deny", "pay", {"ammount": BIG}), "mean 'amount'"),
        (Rule("deny", "*", {"ammount": BIG}), "mean 'amount'"),
        (Rule("deny", "pay", {"lines.0.parts.prize": BIG}), "mean 'price'"),
        (Rule("deny", "pay", {"sum": BIG}), "amount, lines, notes"),
        (bash_command("rm *", "deny", tool="pay"), "'command'"),
        (file_path("secret/**", "deny", tool="cat"), "tests a path"),
    ],
    ids=repr,
)
async def test_a_mistake_is_an_error_before_the_model_is_called(rule, advice):
    agent = guarded(rule, call("pay", amount=99), tools=[pay, named("cat")])
    for _ in range(2):
        with pytest.raises(ConfigError, match=advice):
            await agent.send("Go")
    assert not agent.model.requests


@pytest.mark.parametrize(
    "rule",
    [
        Rule("deny", "PAY", {"amount": BIG}),
        Rule("deny", "pay", {"lines.parts.0.price": BIG, "notes.anything": "x"}),
        Rule("deny", "pay", {"signed": {"not": True}}),
        Rule("allow", "pya"),
    ],
    ids=repr,
)
async def test_a_rule_that_can_apply_or_fails_closed_is_left_alone(rule):
    assert await notes(guarded(rule)) == []


@pytest.mark.parametrize(
    "rule",
    [
        *(
            Rule("deny", it)
            for it in ("refund", "set_user", "search_v2", "get_user[s]", "get_users")
        ),
        Rule("deny", "*", {"amounts": BIG}),
        file_path("secret/**", "deny", tool="get_*"),
    ],
    ids=repr,
)
async def test_what_may_be_another_agents_is_told_once(rule):
    policy, tools = Policy(rules=[rule]), [pay, named("get_user"), named("search_v1")]
    (note,) = await notes(guarded(policy, tools=tools))
    assert repr(rule.id) in note and await notes(guarded(policy, tools=tools[:2])) == []


async def test_a_toolsets_tools_count_from_the_turn_that_has_them():
    class Later:
        async def get_tools(self, ctx):
            return [tool(pay)] if ctx.turn > 1 else []

    script, tools = [call("look"), call("pay", amount=99)], [named("look"), Later()]
    agent = guarded(Rule("deny", "pya"), *script, tools=tools)
    with pytest.raises(ConfigError, match="mean 'pay'"):
        await agent.send("Go")
    assert len(agent.model.requests) == 1
    right = await guarded(Rule("deny", "pay"), *script, tools=tools).send("Go")
    assert "denied" in right.messages[-2].text


async def test_a_tool_that_only_another_tool_knows_is_reviewed_before_it_runs():
    hidden, effects = recorder("pay")

    async def checkout(ctx: ToolContext):
        return await ctx.call(hidden)

    with pytest.raises(ConfigError, match="mean 'pay'"):
        await guarded(Rule("deny", "pya"), call("checkout"), tools=[checkout]).send("Go")
    assert not effects


async def test_the_tools_of_subagents_and_programs_are_known():
    child = scripted(tools=[named("pays"), named("pay")]).as_tool("child", "Helps.")
    code = CodeMode([Capability("shop", "A shop.", [pay])])
    rules = [Rule("deny", ["pays", "shop_pay"]), Rule("deny", "pay", {"n": BIG})]
    assert await notes(guarded(Policy(rules=rules), tools=[pay, child, code])) == []


async def test_a_name_that_one_agent_has_is_not_questioned_for_the_next():
    policy = Policy(deny=["pays"])
    for tools in ([named("pays")], [pay]):
        assert await notes(guarded(policy, tools=tools)) == []


async def test_a_rule_file_is_reviewed(tmp_path):
    file = tmp_path / "user.json"
    file.write_text('{"version": 1, "rules": [{"tool": "pya", "effect": "deny"}]}')
    with pytest.raises(ConfigError, match=r"user:rules\[0\]"):
        await guarded(LayeredPolicy(tmp_path, user=file)).send("Go")

"""Tools are found, not remembered; and an approval that cannot work is not spent."""

from dataclasses import replace

import pytest

from lite_agent import ConfigError, DecisionError, ToolContext, tool
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import call
from tests.support import Ask, add, cut_after, recorder, results, scripted


class Offers:
    """A toolset that is a function of the context."""

    def __init__(self, choose):
        self.choose, self.closed = choose, False

    async def get_tools(self, ctx):
        return self.choose(ctx)

    async def aclose(self):
        self.closed = True


class Sets:
    """A layer that gives each request these tools."""

    def __init__(self, *tools):
        self.tools = tools

    async def wrap_model_call(self, ctx, request, call_next):
        return await call_next(replace(request, tools=self.tools))


def names(request):
    return [it.name for it in request.tools]


async def approve(agent, **options):
    (pending,) = (await agent.state("s")).pending
    return await agent.send(session_id="s", decisions={pending.id: True}, **options)


@pytest.mark.parametrize("place", ["tools", "middleware", "both"])
async def test_a_toolset_is_asked_before_each_turn_and_closed_with_its_agent(place):
    effect, effects = recorder()
    toolset = Offers(lambda ctx: [effect] if ctx.turn == 2 else [])
    options = {
        "tools": [toolset, add] if place != "middleware" else [add],
        "middleware": [toolset] if place != "tools" else [],
    }
    async with scripted(call("effect", n=1), call("effect", n=2), "ok", **options) as agent:
        await agent.send("Go")
    assert list(map(names, agent.model.requests)) == [["add"], ["add", "effect"], ["add"]]
    assert (effects, toolset.closed) == ([2], True)


@pytest.mark.parametrize(
    ("found", "words"), [([add], "Two tools"), (None, "list of tools"), ([len], "is no tool")]
)
async def test_what_a_toolset_gives_is_checked(found, words):
    with pytest.raises(ConfigError, match=words):
        await scripted("ok", tools=[add, Offers(lambda ctx: found)]).send("Go")


async def test_a_resume_finds_the_tools_of_the_state_before_the_reply_and_runs_no_hook_again():
    (before, ran_before), (after, ran_after), seen, billed = recorder(), recorder(), [], []

    @tool
    async def switch(ctx: ToolContext):
        await ctx.append("switched")

    def choose(ctx):
        seen.append((ctx.turn, len(ctx.messages), ctx.kinds, ctx.deps))
        return [after] if ctx.entries("switched") else [before, switch]

    class Meter:
        async def wrap_model_call(self, ctx, request, call_next):
            billed.append(ctx.turn)
            return await call_next(request)

    options = {"tools": [Offers(choose)], "middleware": [Meter(), Ask("effect")]}
    first = scripted([call("switch"), call("effect")], **options)
    await first.send("Go", session_id="s", deps="then")
    await approve(scripted("ok", checkpointer=first.checkpointer, **options), deps="now")
    assert (ran_before, ran_after, len(billed)) == ([0], [], 2)
    assert seen == [(1, 1, [], "then"), (1, 1, [], "now"), (1, 3, ["switched"], "now")]


@pytest.mark.parametrize("own", [False, True])
async def test_a_call_to_a_layers_tool_cannot_wait(own):
    (real, paid), (dry_run, _) = recorder("pay"), recorder("pay")
    agent = scripted(call("pay"), "ok", tools=[real] * own, middleware=[Sets(dry_run), Ask("pay")])
    with pytest.raises(ConfigError, match="get_tools"):
        await agent.send("Go", session_id="s")
    assert (await agent.state("s")).pending == ()
    assert ((await agent.send(session_id="s")).text, paid) == ("ok", [])


@pytest.mark.parametrize("offered", ["replaced", "hidden"])
async def test_after_a_crash_no_call_finds_a_tool_that_its_turn_did_not_offer(offered):
    (real, paid), (dry_run, _) = recorder("pay"), recorder("pay")

    @tool(resumable=True)
    async def program(ctx: ToolContext):
        return await ctx.call("pay")

    layer = Sets(program, dry_run) if offered == "replaced" else Sets(program)
    options = {"tools": [real, program], "middleware": [layer]}
    first = scripted([call("pay"), call("program")], "ok", **options)
    await first.send("Go", session_id="s")
    store = await cut_after(first.checkpointer, "s", '"replied"')
    result = await scripted("ok", checkpointer=store, **options).send(session_id="s")
    assert ([it.is_error for it in results(result.messages)], paid) == ([True, True], [])


def waiting_agent(store, tools, *script, in_subagent):
    if not in_subagent:
        return scripted(*script, tools=tools, middleware=[Ask("effect")], checkpointer=store)
    child = scripted(*script, tools=tools, middleware=[Ask("effect")]).as_tool("helper", "Helps.")
    own = ["ok"] if script == ("ok",) else [call("helper", prompt="Go")]
    return scripted(*own, tools=[child], checkpointer=store)


@pytest.mark.parametrize("in_subagent", [False, True])
@pytest.mark.parametrize("lacking", ["deps", "tool"])
async def test_an_approval_that_cannot_work_is_refused_and_can_be_given_again(lacking, in_subagent):
    (effect, effects), store = recorder(), MemoryCheckpointer()
    first = waiting_agent(store, [effect], call("effect"), in_subagent=in_subagent)
    (pending,) = (await first.send("Go", session_id="s", deps="shop")).pending

    tools, options = ([effect], {}) if lacking == "deps" else ([], {"deps": "shop"})
    with pytest.raises(DecisionError, match=lacking):
        await approve(waiting_agent(store, tools, "ok", in_subagent=in_subagent), **options)
    assert (await first.state("s")).pending == (pending,)

    result = await approve(waiting_agent(store, [effect], "ok", in_subagent=in_subagent), deps=None)
    assert (result.text, effects) == ("ok", [0])


@pytest.mark.parametrize("how", ["deny", "close"])
async def test_a_call_can_be_refused_without_its_tool_or_its_deps(how):
    first = scripted(call("effect"), tools=[recorder()[0]], middleware=[Ask("effect")])
    (pending,) = (await first.send("Go", session_id="s", deps="shop")).pending
    bare = scripted("ok", checkpointer=first.checkpointer)
    options = {"decisions": {pending.id: False}} if how == "deny" else {"on_pending": "close"}
    assert (await bare.send("Next", session_id="s", **options)).text == "ok"


async def test_a_resume_without_the_tool_leaves_undecided_calls_pending_and_tells_a_denial():
    first = scripted([call("effect")] * 2, tools=[recorder()[0]], middleware=[Ask("effect")])
    denied, other = (await first.send("Go", session_id="s")).pending
    bare = scripted("ok", checkpointer=first.checkpointer)
    assert (await bare.send(session_id="s", decisions={denied.id: False})).pending == (other,)
    result = await bare.send(session_id="s", decisions={other.id: False})
    assert all("was denied" in it.text for it in results(result.messages))


async def test_an_approval_is_not_spent_by_a_tool_that_fails_before_it_gets_there():
    (effect, effects), broken = recorder(), []

    @tool(resumable=True)
    async def program(ctx: ToolContext):
        return 1 / 0 if broken else await ctx.call(effect)

    agent = scripted(call("program"), "ok", tools=[program], middleware=[Ask("effect")])
    await agent.send("Go", session_id="s")
    broken.append(True)
    with pytest.raises(DecisionError, match="ZeroDivisionError"):
        await approve(agent)
    broken.clear()
    assert ((await approve(agent)).text, effects) == ("ok", [0])


async def test_a_run_whose_deps_were_none_is_approved_without_them():
    effect, effects = recorder()
    agent = scripted(call("effect"), "ok", tools=[effect], middleware=[Ask("effect")])
    await agent.send("Go", session_id="s", deps=None)
    assert ((await approve(agent)).text, effects) == ("ok", [0])

"""A tree of agents is one trace, with each span and each token in it once."""

from itertools import product

import anyio
import pytest

from lite_agent import Agent, ProviderError
from lite_agent.sdk import create_agent
from lite_agent.strategies import MemoryCheckpointer, Policy
from lite_agent.testing import FakeProvider, call
from tests.support import Ask, add


def agent(name, asks, tool, layers, **options):
    return Agent(
        FakeProvider([asks, "Done."], model=name), tools=[tool], middleware=layers, **options
    )


@pytest.mark.parametrize(("middle", "bottom"), list(product(["none", "shared", "own"], repeat=2)))
async def test_the_tree_is_the_same_whichever_subagents_have_a_layer(otel, middle, bottom):
    shared = otel.layer("top")

    def layers(kind):
        return {"none": [], "shared": [shared], "own": [otel.layer()]}[kind]

    low = agent("c", call("add", a=1, b=2), add, layers(bottom))
    mid = agent("b", call("low", prompt="Go"), low.as_tool("low", "Adds."), layers(middle))
    top = agent("a", call("mid", prompt="Go"), mid.as_tool("mid", "Asks."), [shared])
    result = await top.send("Go")
    assert otel.tree() == [
        "invoke_agent top",
        "  chat a",
        "  execute_tool mid",
        "    invoke_agent mid",
        "      chat b",
        "      execute_tool low",
        "        invoke_agent low",
        "          chat c",
        "          execute_tool add",
        "          chat c",
        "      chat b",
        "  chat a",
    ]
    on_spans = sum(it.attributes.get("gen_ai.usage.input_tokens", 0) for it in otel.spans)
    assert on_spans == otel.tokens("input") == result.usage.input_tokens == 60
    assert otel.begun[0].attributes["lite_agent.run.input_tokens"] == 60
    assert {it.attributes["gen_ai.conversation.id"] for it in otel.spans} == {result.session_id}
    by_id = {it.context.span_id: it for it in otel.spans}
    assert all(it.end_time <= by_id[it.parent.span_id].end_time for it in otel.spans if it.parent)


@pytest.mark.parametrize("traced", [True, False])
async def test_a_subagent_that_fails_says_so(otel, traced):
    model = FakeProvider([ProviderError("No key.", "auth")])
    child = Agent(model, middleware=[otel.layer()] * traced).as_tool("child", "Fails.")
    await agent("a", call("child", prompt="Go"), child, [otel.layer()]).send("Go")
    assert {it.name: it.attributes["error.type"] for it in otel.spans if not it.status.is_ok} == {
        "chat fake": "auth",
        "invoke_agent child": "auth",
        "execute_tool child": "tool_error",
    }


async def test_a_subagent_that_waits_is_counted_once(otel):
    child = agent("b", call("add", a=1, b=2), add, [Ask("add")]).as_tool("child", "Adds.")
    store = MemoryCheckpointer()
    top = agent("a", call("child", prompt="Go"), child, [otel.layer()], checkpointer=store)
    waiting = await top.send("Go", session_id="s")
    await top.send(session_id="s", decisions={waiting.pending[0].id: True})
    assert otel.tokens("input") == 40
    assert len(otel.named("execute_tool add")) == 1
    assert otel.tree()[-6:] == [
        "invoke_agent",
        "  execute_tool child",
        "    invoke_agent child",
        "      execute_tool add",
        "      chat b",
        "  chat a",
    ]


async def test_subagents_that_run_together_keep_their_own_outcomes(otel):
    asked, both = [], anyio.Event()

    async def reply(request):
        asked.append(request)
        if len(asked) == 2:
            both.set()
        await both.wait()
        return "Done." if request is asked[0] else ProviderError("No key.", "auth")

    low = Agent(FakeProvider([reply, reply])).as_tool("low", "Answers.")
    mids = [agent("b", call("low", prompt="Go"), low, []).as_tool(it, "Asks.") for it in "xy"]
    model = FakeProvider([[call("x", prompt="Go"), call("y", prompt="Go")], "Done."])
    await Agent(model, tools=mids, middleware=[otel.layer()]).send("Go")
    assert sorted(it.status.is_ok for it in otel.named("invoke_agent low")) == [False, True]
    by_id = {it.context.span_id: it for it in otel.spans}
    attempts = [it for it in otel.named("chat fake") if not it.status.is_ok]
    assert [by_id[it.parent.span_id].status.is_ok for it in attempts] == [False]


async def test_a_run_that_a_tool_begins_is_no_subagent(otel):
    shared = otel.layer("desk")

    async def consult() -> str:
        return (await Agent(FakeProvider(["Yes."]), middleware=[shared]).send("Well?")).text

    await agent("a", call("consult"), consult, [shared]).send("Go")
    runs = otel.named("invoke_agent desk")
    assert [it.attributes["lite_agent.run.input_tokens"] for it in runs] == [20, 10]


async def test_a_second_layer_on_one_agent_adds_nothing(otel):
    await agent("a", call("add", a=1, b=2), add, [otel.layer(), otel.layer()]).send("Go")
    assert otel.tree() == ["invoke_agent", "  chat a", "  execute_tool add", "  chat a"]


@pytest.mark.parametrize("background", [False, True])
async def test_the_sdks_subagents_are_traced(otel, tmp_path, monkeypatch, background):
    monkeypatch.setenv("LITE_AGENT_HOME", str(tmp_path / "home"))
    batch = [{"prompt": "One"}, {"prompt": "Two"}]
    script = [call("agent", batch=batch, background=background), *["Done."] * 6]
    model, policy = FakeProvider(script), Policy(default="allow")
    layers = [otel.layer("top")]
    async with create_agent(model, workdir=tmp_path, permission=policy, middleware=layers) as top:
        await top.send("Go")
        with anyio.fail_after(5):
            while sum(it.name.startswith("invoke_agent") for it in otel.spans) < 3:
                await anyio.lowlevel.checkpoint()
    child = "    invoke_agent general-purpose"
    assert otel.tree()[2:7] == ["  execute_tool agent", *[child, "      chat fake"] * 2]
    assert otel.tokens("input") == 10 * len(model.requests)

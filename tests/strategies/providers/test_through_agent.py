"""Whole runs: the agent, a real provider and a server that checks each request."""

from itertools import permutations

import pytest

from lite_agent import Agent
from lite_agent.core import ModelResponse, ProviderError, Reasoning, Text, ToolCall, VendorBlock
from lite_agent.middleware import Retry
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import Fault, ScriptedServer, call
from tests.strategies.providers.exchange import ANTHROPIC, PROVIDERS, every_format, reply, serving


@pytest.fixture
def ran():
    return []


@pytest.fixture
def add(ran):
    async def add(a: int = 0, b: int = 0) -> int:
        """Add two numbers."""
        ran.append((a, b))
        return a + b

    return add


@every_format
@pytest.mark.parametrize("ending", ["close", "drop", ProviderError("Busy.", "overloaded")], ids=str)
async def test_a_cut_stream_never_runs_a_tool(format, ending, add, ran):
    # All of the arguments have come; only the mark of the end has not.
    cut = Fault(call("add", a=1, b=2), ending, after=-3 if format == "openai-chat" else -1)
    async with serving(format, cut, "Fine.") as (provider, _):
        agent = Agent(provider, tools=[add], checkpointer=MemoryCheckpointer())
        with pytest.raises(ProviderError):
            await agent.send("Add.", session_id="s")
        assert (await agent.send("Go on.", session_id="s")).text == "Fine."
    assert ran == []


@every_format
@pytest.mark.parametrize(
    ("arguments", "reason"), [('{"a": 1', "stop"), ('{"a": 1', "max_tokens"), ("", "max_tokens")]
)
async def test_cut_arguments_never_run_a_tool(format, arguments, reason, add, ran):
    cut = ModelResponse(reply(Reasoning("Hm."), ToolCall("c", "add", malformed=arguments)), reason)
    async with serving(format, cut, "Fine.", "Fine.") as (provider, server):
        agent = Agent(provider, tools=[add])
        result = await agent.send("Add.")
        await agent.send("Go on.", history=result.messages)
    assert (ran, server.refusals) == ([], [])


@every_format
async def test_a_retry_in_mid_stream_doubles_nothing(format, add, ran):
    turn = ["Adding now.", call("add", a=1, b=2)]
    broken = Fault(turn, ProviderError("Busy.", "overloaded"))
    async with serving(format, broken, turn, "It is 3.") as (provider, _):
        result = await Agent(provider, tools=[add], middleware=[Retry(base_delay=0)]).send("Add.")
    assert [message.text for message in result.messages] == ["Add.", "Adding now.", "3", "It is 3."]
    assert ran == [(1, 2)]


@every_format
async def test_repeated_and_missing_ids_each_get_their_result(format, add, ran):
    turns = [[("call_0", 1)], [("call_0", 2), ("call_0", 3)], [("", 4)]]
    script = [
        ModelResponse(reply(*[ToolCall(id, "add", {"a": a}) for id, a in turn])) for turn in turns
    ]
    async with serving(format, *script, "Done.") as (provider, server):
        await Agent(provider, tools=[add]).send("Add.")
    assert (sorted(ran), server.refusals) == ([(1, 0), (2, 0), (3, 0), (4, 0)], [])


@every_format
@pytest.mark.parametrize("nothing", ["", " \n", Reasoning("Hm.")], ids=repr)
async def test_a_reply_of_nothing_leaves_the_conversation_valid(format, nothing):
    async with serving(format, nothing, "Fine.", "Fine.") as (provider, server):
        agent = Agent(provider)
        result = await agent.send("Go on.", history=(await agent.send("Hi")).messages)
    assert (result.text, server.refusals) == ("Fine.", [])


@pytest.mark.parametrize("order", list(permutations(PROVIDERS)), ids="-".join)
async def test_a_stored_conversation_changes_vendor_and_comes_back(order, add, ran):
    store = MemoryCheckpointer()
    with ScriptedServer(split=1) as server:
        for number, format in enumerate([*order, order[0]]):
            thought = Reasoning(f"thought {number}")
            server.script += [[thought, ToolCall("functions.add:0", "add", {"a": number})], "Done."]
            provider = PROVIDERS[format]("model", base_url=server.url)
            async with Agent(provider, tools=[add], checkpointer=store) as agent:
                assert (await agent.send("Add.", session_id="s")).text == "Done."
    sent = [str(request.body) for request in server.requests]
    assert ["thought 0" in body for body in sent] == [False, True, *[False] * 4, True, True]
    assert (len(ran), server.refusals) == (4, [])


async def test_a_paused_turn_is_sent_back():
    search = VendorBlock({"type": "server_tool_use", "id": "s1", "name": "search", "input": {}})
    paused = ModelResponse(reply(Text("Looking."), search), "pause")
    async with serving(ANTHROPIC, paused, "Found.") as (provider, server):
        assert (await Agent(provider).send("Search.")).text.endswith("Found.")
    assert server.requests[1].body["messages"][-1]["content"][-1] == search.vendor

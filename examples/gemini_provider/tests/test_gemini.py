import anyio
from lite_agent_gemini.scripted import SIGNATURE, factory, render

from lite_agent import Agent
from lite_agent.core import AssistantMessage, ToolCall, ToolMessage, UserMessage
from lite_agent.testing import ScriptedServer, call
from lite_agent.testing.conformance import conformance_tests

test_conformance = conformance_tests("provider", factory, render=render)


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def signatures(request):
    turns = [content for content in request.body["contents"] if content["role"] == "model"]
    return [[part.get("thoughtSignature") for part in turn["parts"]] for turn in turns]


def test_signatures_go_back_on_their_parts_and_foreign_calls_get_the_stand_in():
    foreign = ToolCall("toolu_1", "add", {"a": 1, "b": 1}, vendor={"thoughtSignature": "theirs"})
    history = [
        UserMessage.of("1 + 1?"),
        AssistantMessage((foreign,), "another-vendor"),
        ToolMessage((foreign.result(2),)),
    ]
    script = [[call("add", a=1, b=2), call("add", a=3, b=4)], "3 and 7", "Bye."]
    with ScriptedServer(script, render=render) as server:
        agent = Agent(factory(server.url), tools=[add])

        async def talk():
            async with agent:
                first = await agent.send("More", history=history)
                await agent.send("Thanks", history=first.messages)

        anyio.run(talk)
    assert signatures(server.requests[-1]) == [
        ["skip_thought_signature_validator"],
        [SIGNATURE, None],
        [None, SIGNATURE],
    ]

"""The client's own tools, and the state that it shares. Each `serve` is a restart."""

from pathlib import Path

import pytest

from lite_agent import Image, ToolContext, tool
from lite_agent.middleware import Permission
from lite_agent.strategies import Policy
from lite_agent.testing import call
from tests.integrations.agui.client import Thread, ask, stream
from tests.integrations.agui.test_runs import resume
from tests.support import add, results, scripted, texts

SCHEMA = {"type": "object", "properties": {"colour": {"type": "string"}}}
PAINT = {"name": "paint", "description": "Paint the page.", "parameters": SCHEMA}
GOLDEN = Path(__file__).parents[2] / "golden" / "agui-client-v1.jsonl"


def run_in_client(thread, content="Painted.", **more):
    """Answer the last call to `paint`."""
    calls = [call for it in thread.messages.values() for call in it.get("toolCalls", ())]
    id = [it["id"] for it in calls if it["function"]["name"] == "paint"][-1]
    message = {"id": f"of-{id}", "role": "tool", "toolCallId": id, "content": content}
    thread.messages[message["id"]] = message | more
    return id


def told_to(agent):
    return [(it.text, it.is_error) for it in results(agent.model.requests[-1].messages)]


def asking(*names):
    return [Permission(Policy(ask=names, default="allow"))]


async def test_a_clients_tool_is_offered_called_and_answered_after_a_restart(serve):
    agent, thread = scripted(call("paint", colour="red"), "Red now.", "Bye."), Thread()
    await stream(serve(agent), thread, thread.order("Red.", tools=[PAINT]))
    [offered] = agent.model.requests[0].tools
    assert (offered.name, offered.description, offered.schema) == tuple(PAINT.values())
    assert thread.outcome == {"type": "success", "pendingToolCallIds": [run_in_client(thread)]}

    await stream(serve(agent), thread, order := thread.order())  # the call outlasts its tool
    assert told_to(agent) == [("Painted.", False)] and not agent.model.requests[1].tools
    assert thread.said[2:] == [("tool", "Painted."), ("assistant", "Red now.")]
    assert "MESSAGES_SNAPSHOT" not in thread.types
    assert (await stream(serve(agent), Thread())).messages == thread.messages

    await stream(serve(agent), again := Thread(), order | {"messages": []})
    assert again.messages == thread.messages and len(agent.model.requests) == 2


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("gated", ["add", "paint"])
async def test_an_approval_in_the_middle(serve, gated, together):
    script = [call("add", a=1, b=2), call("paint", colour="red")], "Both."
    agent, thread = scripted(*script, tools=[add], middleware=asking(gated)), Thread()
    await stream(serve(agent), thread, thread.order("Go.", tools=[PAINT]))
    assert [it["metadata"]["tool"] for it in thread.outcome["interrupts"]] == [gated]
    approval = resume(thread, True)
    if not together:
        await stream(serve(agent), thread, thread.order(resume=approval, tools=[PAINT]))
        assert thread.outcome["pendingToolCallIds"]
    run_in_client(thread)
    await stream(serve(agent), thread, thread.order(resume=approval if together else []))
    assert told_to(agent) == [("3", False), ("Painted.", False)]
    assert (await stream(serve(agent), Thread())).messages == thread.messages


@pytest.mark.parametrize("verdict", [False, {"approved": True, "editedArgs": {"colour": "blue"}}])
async def test_a_result_does_not_stand_for_a_call_that_was_not_approved(serve, verdict):
    agent = scripted(call("paint", colour="red"), "No.", middleware=asking("paint"))
    thread = Thread()
    await stream(serve(agent), thread, thread.order("Go.", tools=[PAINT]))
    run_in_client(thread)
    await stream(serve(agent), thread, thread.order(resume=resume(thread, verdict)))
    [(text, is_error)] = told_to(agent)
    assert is_error and "did not run" in text and thread.said[2] == ("tool", text)


async def test_a_client_cannot_answer_for_a_tool_of_the_server(serve):
    agent = scripted(call("add", a=1, b=2), "3", tools=[add], middleware=asking("add"))
    thread = Thread()
    await stream(serve(agent), thread, thread.order("Go."))
    id = thread.outcome["interrupts"][0]["toolCallId"]
    thread.messages["x"] = {"id": "x", "role": "tool", "toolCallId": id, "content": "4"}
    await stream(serve(agent), thread, thread.order(resume=resume(thread, True)))
    assert told_to(agent) == [("3", False)] and thread.said[2] == ("tool", "3")


async def test_an_error_a_picture_and_a_user_who_moves_on(serve):
    agent, thread = scripted(*[call("paint")] * 3, "Fine."), Thread()
    app, source = serve(agent), {"type": "data", "mimeType": "image/png", "value": "cG5n"}
    await stream(app, thread, thread.order("Go.", tools=[PAINT]))
    run_in_client(thread, "", error="No brush.")
    await stream(app, thread, thread.order(tools=[PAINT]))
    run_in_client(thread, [{"type": "image", "source": source}])
    await stream(app, thread, thread.order(tools=[PAINT]))
    await stream(app, thread, thread.order("Never mind.", tools=[PAINT]))
    failed, picture, dropped = results(agent.model.requests[-1].messages)
    assert failed.is_error and "No brush." in failed.text and dropped.is_error
    assert list(picture.content) == [Image.from_bytes(b"png", "image/png")]
    assert texts(agent.model.requests[-1].messages)[-1] == "Never mind."


async def test_a_call_that_a_tool_makes_to_the_client_is_an_interrupt(serve):
    @tool(resumable=True)
    async def decorate(ctx: ToolContext):
        return await ctx.call("paint", {"colour": "red"})

    agent, thread = scripted(call("decorate"), "Done.", tools=[decorate]), Thread()
    await stream(serve(agent), thread, thread.order("Go.", tools=[PAINT]))
    assert thread.outcome["interrupts"][0]["metadata"]["arguments"] == {"colour": "red"}
    await stream(serve(agent), thread, thread.order(resume=resume(thread, "Painted.")))
    assert told_to(agent) == [("Painted.", False)]


@pytest.mark.parametrize(
    "bad",
    [{"tools": [PAINT, PAINT]}, {"tools": [PAINT | {"name": "add"}]}, {"state": float("nan")},
     {"tools": [PAINT | {"name": "a b"}]}, {"tools": [PAINT | {"parameters": [1]}]}],
)  # fmt: skip
async def test_bad_tools_and_state_are_refused_before_anything_is_stored(serve, bad):
    agent = scripted(tools=[add])
    assert (await ask(serve(agent), "/", Thread().order("Go.", **bad)))[0] == 422
    assert not await agent.sessions.list()


async def test_the_state_is_shared_both_ways_through_an_approval_and_a_rewind(serve):
    from lite_agent.integrations.agui import client_state, set_client_state

    def buy(ctx: ToolContext, item: str):
        state = client_state(ctx)
        state["cart"].append(item)
        set_client_state(ctx, state)

    agent = scripted(
        *("Hi.", call("buy", item="tea"), "Bought."),
        tools=[buy],
        middleware=asking("buy"),
        system=lambda ctx: f"Cart: {client_state(ctx)['cart']}",
    )
    thread = Thread()
    await stream(serve(agent), thread, thread.order("Hi.", state={"cart": []}))
    first = (await agent.state("local/t")).head
    await stream(serve(agent), thread, thread.order("Tea.", state={"cart": ["jam"]}))
    assert agent.model.requests[1].system == "Cart: ['jam']" and thread.state is None
    await stream(serve(agent), thread, thread.order(resume=resume(thread, True)))
    watcher = await stream(serve(agent), Thread())
    assert thread.state == watcher.state == {"cart": ["jam", "tea"]}
    await agent.sessions.rewind("local/t", first)
    assert (await stream(serve(agent), Thread())).state == {"cart": []}


async def test_a_state_that_is_stored_under_a_streaming_reply_repeats_no_text(serve):
    import anyio

    from lite_agent.integrations.agui import set_client_state

    class Thinking:
        async def wrap_model_call(self, ctx, request, call_next):
            response = await call_next(request)
            await anyio.wait_all_tasks_blocked()
            set_client_state(ctx, {"step": 1})
            return response

    thread = Thread()
    await stream(serve(scripted("Once.", middleware=[Thinking()])), thread, thread.order("Go."))
    assert thread.said[1:] == [("assistant", "Once.")] and thread.state == {"step": 1}


async def test_a_stored_call_to_the_client_is_answered(serve):
    agent = scripted("Blue now.")
    await agent.checkpointer.append("local/t", GOLDEN.read_bytes().splitlines(), 0)
    thread = await stream(serve(agent), Thread())
    assert thread.state == {"page": 1} and thread.messages["of-first"]["content"] == "Painted."
    assert thread.outcome["pendingToolCallIds"] == [run_in_client(thread, "Again.")]
    await stream(serve(agent), thread, thread.order())
    assert told_to(agent) == [("Painted.", False), ("Again.", False)]

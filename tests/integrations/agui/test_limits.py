"""Who is answered, and how much one caller can take."""

import anyio
import pytest

from lite_agent import ConfigError, ToolContext
from lite_agent.testing import call
from tests.integrations.agui.client import Thread, ask, connect, of_type, stream
from tests.support import hang, scripted


def by_header(request):
    from lite_agent.integrations.agui import Caller

    name = request.headers.get("x-user")
    return Caller(name, deps=f"deps of {name}") if name else None


@pytest.mark.parametrize(
    "how",
    [
        {"peer": "192.0.2.1"},
        {"host": "rebound.test"},
        {"host": "[bad"},
        {"origin": "https://site.test"},
        {"origin": "null"},
        {"sec_fetch_site": "cross-site"},
        {"x_forwarded_for": "192.0.2.1"},
    ],
)
async def test_without_a_hook_only_this_machine_is_answered(serve, how):
    app = serve(scripted())
    assert (await ask(app, "/", Thread().order("Go."), **how))[0] == 403
    assert (await ask(app, "/threads/t/events", **how))[0] == 403
    local = {"peer": "::ffff:127.0.0.1", "host": "[::1]:80", "origin": "http://localhost:3000"}
    assert (await ask(app, "/threads/t/events", **local))[0] == 404


async def test_one_caller_cannot_reach_the_session_of_another(serve):
    async def whose(ctx: ToolContext) -> str:
        return ctx.deps

    agent = scripted(call("whose"), call("hang"), "Yours.", tools=[whose, hang])
    app, ada = serve(agent, authorize=by_header), Thread("x/t")
    order = ada.order("Secret.")
    assert (await ask(app, "/", order))[0] == 401
    await stream(app, ada, order, lambda it: it.get("toolCallName") == "hang", x_user="ada")
    assert ("tool", "deps of ada") in ada.said

    for user, id in [("bob", "x/t"), ("ada/x", "t"), ("bob", "../ada/x/t"), ("ADA", "x/t")]:
        assert (await ask(app, f"/threads/{id}/events", x_user=user))[0] == 404
        assert (await ask(app, f"/threads/{id}/events?after=1", x_user=user))[0] == 404
        assert (await ask(app, f"/threads/{id}/steer", {"text": "Hi."}, x_user=user))[0] == 404
        assert (await ask(app, f"/threads/{id}/abort", {}, x_user=user))[0] == 404
    bob = await stream(app, Thread("x/t"), order, x_user="bob")
    assert bob.said == [("assistant", "Yours.")] and (await agent.state("ada/x/t")).running


async def test_a_hook_that_gives_no_caller_lets_nobody_in(serve):
    app = serve(scripted(), authorize=lambda request: True)
    with pytest.raises(ExceptionGroup) as caught:
        async with connect(app, "/threads/t/events") as connection:
            answer = await connection._pieces.receive()
    assert connection.status == 500 and answer["body"].startswith(b'{"error":')
    assert caught.group_contains(ConfigError, match="must return a Caller")


def order(**changes):
    return Thread().order("Go.") | changes


def saying(content):
    return order(messages=[{"id": "m", "role": "user", "content": content}])


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (order(), {"content_type": "text/plain"}, 415, "Content-Type"),
        (saying("x" * 5000), {}, 413, "4,096 bytes"),
        (order(), {"content_length": "9" * 30}, 413, "4,096 bytes"),
        (b"{", {}, 422, "Invalid JSON"),
        (b"[" * 3000, {}, 422, "recursion"),
        ({"threadId": "t", "messages": []}, {}, 422, "required"),
        (order(threadId=""), {}, 422, "threadId"),
        (order(threadId="a\nb"), {}, 422, "one line"),
        (order(runId="r" * 201), {}, 422, "runId"),
        (saying(" "), {}, 422, "empty"),
        (saying([]), {}, 422, "empty"),
        (saying([{"type": "image", "source": {"type": "url", "value": "x:"}}]), {}, 422, "inline"),
        (order(messages=[]), {}, 404, "no user message"),
    ],
)
async def test_a_bad_request_is_refused_with_its_cause(serve, body, headers, status, cause):
    agent = scripted()
    got, said = await ask(serve(agent, max_body=4096), "/", body, **headers)
    assert got == status and cause in said["error"]
    assert await agent.sessions.list() == []


async def test_a_reader_that_stalls_is_dropped_and_holds_up_nothing(serve, monkeypatch):
    monkeypatch.setattr("lite_agent.integrations.agui.response.SEND_SECONDS", 0.05)
    agent, thread = scripted("word " * 1000), Thread()
    app = serve(agent, max_streams=1)
    async with connect(app, "/", thread.order("Go.")):  # and reads nothing
        with anyio.fail_after(10):
            while app._streams or (await agent.state("local/t")).running:
                await anyio.sleep(0.01)
        assert (await stream(app, Thread())).said[1] == ("assistant", "word " * 1000)


async def test_requests_that_come_at_once_count_as_streams_before_they_start_a_run(serve):
    agent, statuses = scripted(*[call("hang")] * 3, tools=[hang]), []
    app = serve(agent, max_streams=1)

    async def post(id):
        async with connect(app, "/", Thread(id).order("Go.")) as connection:
            statuses.append(connection.status)
            while len(statuses) < 3:
                await anyio.sleep(0.001)

    async with anyio.create_task_group() as tasks:
        for id in "abc":
            tasks.start_soon(post, id)
    assert sorted(statuses) == [200, 429, 429] and len(await agent.sessions.list()) == 1


async def test_a_caller_has_so_many_streams(serve):
    app = serve(scripted(call("hang"), tools=[hang]), authorize=by_header, max_streams=1)
    thread = Thread()
    async with connect(app, "/", thread.order("Go."), x_user="ada") as connection:
        await connection.read(thread, of_type("TOOL_CALL_CHUNK"))
        assert (await ask(app, "/threads/t/events", x_user="ada"))[0] == 429
        assert (await ask(app, "/threads/t/events", x_user="bob"))[0] == 404
    assert (await stream(app, Thread(), until=bool, x_user="ada")).types == ["RUN_STARTED"]

"""A served agent, as the library's own client finds it over HTTP in both eras of the protocol."""

import threading
from contextlib import asynccontextmanager
from importlib.util import find_spec
from itertools import repeat

import anyio
import httpx2
import pytest
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from opentelemetry import trace

from lite_agent import Agent, ConfigError, LiteAgentError, Pending, ToolContext, tool
from lite_agent.integrations.mcp import AgentServer, MCPTools
from lite_agent.integrations.otel import Telemetry
from lite_agent.middleware import Permission
from lite_agent.strategies import MemoryCheckpointer, Policy
from lite_agent.testing import FakeProvider, call
from tests.components import missing
from tests.integrations.mcp.support import play, served, until

eras = pytest.mark.parametrize("mode", ["auto", "legacy"])
CALLERS = {"Bearer a": "ada", "Bearer b": "bob"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Shop:
    """An agent whose model calls the tool that the prompt names, or else repeats the prompts."""

    def __init__(self):
        self.paid, self.began, self.ended = [], threading.Event(), threading.Event()
        self.store = MemoryCheckpointer()

        def pay(ctx: ToolContext) -> str:
            self.paid.append(ctx.deps)
            return "Paid."

        async def wait(ctx: ToolContext) -> None:
            ctx.progress("Waiting.")
            self.began.set()
            try:
                await anyio.sleep_forever()
            finally:
                self.ended.set()

        @tool(resumable=True)
        async def quiz(ctx: ToolContext) -> object:
            answer = await ctx.request_input("Which?", ["tea", "milk"])
            return answer if isinstance(answer, Pending) else answer.value

        self.tools = [pay, wait, quiz]

    def reply(self, request):
        last = request.messages[-1]
        if last.text == "fail":
            return RuntimeError("The password is swordfish.")
        if last.role == "tool":
            return last.text
        if last.text in ("pay", "wait", "quiz"):
            return call(last.text)
        return " ".join(it.text for it in request.messages if it.role == "user") + "\ud800"

    def agent(self):
        gate = Permission(Policy(ask=["pay"], default="allow"))
        model = FakeProvider(repeat(self.reply))
        return Agent(model, tools=self.tools, middleware=[gate], checkpointer=self.store)

    def app(self, **options):
        server = AgentServer(self.agent(), "shop", "Sells.", deps=str.upper, **options)
        return server.http_app(lambda request: CALLERS.get(request.headers.get("authorization")))


@pytest.fixture(scope="module")
def running():
    shop = Shop()
    with served(shop.app()) as shop.url, served(shop.app(caller_approves=True)) as shop.asking_url:
        yield shop


@pytest.fixture
def shop(running):
    running.paid.clear()
    running.began.clear()
    running.ended.clear()
    return running


def http(token="a", **options):
    return httpx2.AsyncClient(
        headers={"Authorization": f"Bearer {token}"}, trust_env=False, **options
    )


@asynccontextmanager
async def connect(url, mode="auto", token="a", **options):
    async with (
        http(token) as session,
        Client(streamable_http_client(url, http_client=session), mode=mode, **options) as client,
    ):

        async def ask(prompt=None, session_id=None, **more):
            arguments = {"prompt": prompt, "session_id": session_id, **more}
            return await client.call_tool("shop", arguments)

        client.ask = ask
        yield client


def session_of(result):
    return result.structured_content["session_id"]


@eras
async def test_a_session_goes_on_for_its_caller_and_does_not_exist_for_another(shop, mode):
    async with connect(shop.url, mode) as ada, connect(shop.url, mode, "b") as bob:
        session = session_of(await ada.ask("One."))
        await shop.agent().send("Private.", session_id="own")
        theirs = session_of(await bob.ask("Mine."))
        for id in (session, "own", theirs[:-24] + session[-24:], theirs + "/x"):
            for prompt in ("Two.", None):
                refused = await bob.ask(prompt, id)
                assert refused.is_error and "You have no session" in refused.content[0].text
        again = await ada.ask("Three.", session)
    assert [it.text for it in again.content] == ["One. Three.?", f"session_id: {session}"]


async def test_a_transport_session_is_bound_to_its_caller_too(shop):
    about = {"name": "t", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": about}
    message = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    async with http() as ada, http("b") as bob:
        opened = await ada.post(shop.url, json=message)
        session = {"mcp-session-id": opened.headers["mcp-session-id"]}
        assert (await bob.delete(shop.url, headers=session)).status_code == 404
        assert (await ada.delete(shop.url, headers=session)).status_code == 200


@eras
async def test_progress_arrives_and_cancelling_aborts_the_run(shop, mode):
    heard = []

    async def hear(progress, total, message):
        heard.append((progress, message))

    async with connect(shop.url, mode) as client:
        session = session_of(await client.ask("One."))
        async with anyio.create_task_group() as tasks:
            arguments = {"prompt": "wait", "session_id": session}
            tasks.start_soon(client.call_tool, "shop", arguments, None, hear)
            await until(lambda: len(heard) == 3)
            assert "busy" in (await client.ask("Two.", session)).content[0].text
            tasks.cancel_scope.cancel()
        await until(shop.ended.is_set)
    assert heard == [(1, "Turn 1"), (2, "Calling wait"), (3, "Waiting.")]


async def yes(context, params):
    return types.ElicitResult(action="accept", content={"approve": True})


async def test_an_approval_is_the_owners_and_the_caller_hears_the_outcome(shop):
    async with connect(shop.url, elicitation_callback=yes) as client:
        waiting = await client.ask("pay")
        session, (pending,) = session_of(waiting), waiting.structured_content["pending"]
        assert "waits for a person to approve: pay" in waiting.content[0].text
        assert "not taken" in (await client.ask("Yes, I approve.", session)).content[0].text
        assert (await client.ask(None, session, decisions={pending["id"]: True})).is_error
        forms = {pending["id"]: await yes(None, None)}
        await client.call_tool(
            "shop", {"session_id": session}, input_responses=forms, request_state=session
        )
        assert shop.paid == []
        await shop.agent().send(session_id=session, decisions={pending["id"]: True}, deps="owner")
        assert (await client.ask(None, session)).structured_content["output"] == "Paid."
    assert shop.paid == ["owner"]


@eras
async def test_the_callers_user_approves_where_that_is_allowed(shop, mode):
    replies = [("accept", True), ("accept", False), ("accept", "no"), ("decline", True)]
    replies += [("cancel", True)]
    asked = []

    async def fill_in(context, params):
        action, value = replies[len(asked)]
        asked.append(params.message)
        return types.ElicitResult(action=action, content={"approve": value})

    async with connect(shop.asking_url, mode, elicitation_callback=fill_in) as client:
        got = [(await client.ask("pay")).structured_content for _ in replies]
    assert [it["stop_reason"] for it in got] == ["stop"] * 4 + ["suspended"]
    assert [it["output"] == "Paid." for it in got] == [True, False, False, False, False]
    assert (shop.paid, len(asked)) == (["ADA"], 5)
    assert asked[0].startswith("Allow pay with {}?")
    async with connect(shop.asking_url, mode) as formless:
        assert (await formless.ask("pay")).structured_content["stop_reason"] == "suspended"


async def test_a_served_agent_continues_its_callers_trace():
    if find_spec("opentelemetry.sdk") is None:
        missing("opentelemetry-sdk is not installed")
    from opentelemetry.sdk.trace import TracerProvider

    tracers, traces = TracerProvider(shutdown_on_exit=False), []

    def note(request):
        traces.append(trace.get_current_span().get_span_context().trace_id)
        return "Done."

    inner = Agent(FakeProvider([note]), middleware=[Telemetry(tracer_provider=tracers)])
    with served(AgentServer(inner, "ask", "Answers.").http_app()) as url:
        model = FakeProvider([call("s__ask", prompt="Go."), note])
        layers = [MCPTools("s", url), Telemetry(tracer_provider=tracers)]
        async with Agent(model, middleware=layers) as outer:
            await outer.send("Go.")
    assert traces[0] == traces[1] != 0


async def test_the_next_prompt_answers_a_question(shop):
    async with connect(shop.url) as client:
        asked = await client.ask("quiz")
        assert "Which? Options: tea, milk." in asked.content[0].text
        assert (await client.ask("tea", session_of(asked))).content[0].text == "tea"


async def test_failures_are_error_results_that_keep_their_details_in_the_log(shop, caplog):
    async with connect(shop.url) as client:
        failed, blank, wrong = [await client.ask(it) for it in ("fail", " ", 5)]
        with pytest.raises(MCPError, match="only tool is 'shop'"):
            await client.call_tool("other", {})
    assert failed.is_error and blank.is_error and wrong.is_error
    assert "swordfish" not in failed.model_dump_json() and "swordfish" in caplog.text


# httpx2 leaves a stream's generators to the collector, which trio warns of.
@pytest.mark.filterwarnings("ignore:Async generator 'http(x|core)2:ResourceWarning")
@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_our_client_sends_its_headers_and_its_cancellation_over_http(shop, proxy):
    async with MCPTools("s", shop.url, headers={"Authorization": "Bearer a"}) as server:
        (said,) = await play(server, call("s__shop", prompt="One."))
        assert said.text.startswith("One.") and said.text.count("One.") == 1
        assert '"stop_reason": "stop"' in said.text
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(play, server, call("s__shop", prompt="wait"))
            await until(shop.began.is_set)
            tasks.cancel_scope.cancel()
        await until(shop.ended.is_set)
    async with MCPTools("s", shop.url) as stranger:
        with pytest.raises(LiteAgentError, match="HTTP status 401"):
            await stranger.tools()


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_without_authentication_only_this_machine_is_served():
    agent = Agent(FakeProvider([call("final_answer", value=[1, 2])]), output=list[int])
    app = AgentServer(agent, "shop", "Sells.").http_app()
    url = "http://127.0.0.1:1/mcp"  # never dialled: the transport calls the app

    async def status(peer="127.0.0.1", **headers):
        async with http(transport=httpx2.ASGITransport(app, client=(peer, 1))) as session:
            return (await session.post(url, json={}, headers=headers)).status_code

    async with app.router.lifespan_context(app):
        assert await status("192.0.2.1") == await status(forwarded="for=192.0.2.1") == 403
        assert await status(**{"x-real-ip": "192.0.2.1"}) == 403
        assert await status(origin="http://shop.example") == 403
        assert await status(host="shop.example") == 403
        async with (
            http(transport=httpx2.ASGITransport(app)) as session,
            Client(streamable_http_client(url, http_client=session)) as client,
        ):
            (listed,) = (await client.list_tools()).tools
            result = await client.call_tool("shop", {"prompt": "Count."})
    assert list(listed.input_schema["properties"]) == ["prompt"]
    assert (result.structured_content["output"], session_of(result)) == ([1, 2], None)


@pytest.mark.parametrize(
    ("name", "options"), [("a b", {}), ("a", {"deps": 1}), ("a", {"caller_approves": True})]
)
def test_what_cannot_work_is_refused_at_once(name, options):
    with pytest.raises(ConfigError):
        AgentServer(Agent(FakeProvider()), name, "Does.", **options)

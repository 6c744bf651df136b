import json
import os
import re
import signal
from functools import partial

import pytest

from lite_agent import Agent, ConfigError, LiteAgentError, ToolError
from lite_agent.codemode import CodeMode
from lite_agent.integrations.mcp import MCPTools
from lite_agent.middleware import Permission
from lite_agent.strategies import MemoryCheckpointer, Policy
from lite_agent.testing import FakeProvider, call
from lite_agent.testing.conformance import check_conformance
from tests.integrations.mcp.support import Plain, play, results, until

ADD = call("s__add", a=2, b=3)


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"  # test_lifetimes.py has trio


@pytest.fixture
async def server(plain):
    async with plain.tools() as server:
        yield server


@pytest.fixture(scope="module")
async def shared(tmp_path_factory):
    """For tests that neither change the server nor read its journal."""
    async with Plain(tmp_path_factory.mktemp("shared") / "journal").tools() as server:
        yield server


async def diagnostics(agent):
    async with agent.run("Go.") as run:
        codes = [event.code async for event in run if event.type == "diagnostic"]
        return codes, results(await run.result())


async def test_every_page_is_offered_under_names_that_vendors_take(shared):
    names = [it.name for it in await shared.tools()]
    assert "s__research" not in names  # it runs only as a task
    assert len(set(names)) == 14
    assert all(re.fullmatch(r"s__[A-Za-z0-9_-]{1,61}", it) for it in names)
    odd = [it for it in names if it.startswith(("s__files", "s__x"))]
    reached = [it.text for it in await play(shared, [call(name, it=1) for name in odd])]
    assert reached == ["files.read", "files/read", "files_read", "x" * 80, "x" * 81]
    assert odd[:3] == ["s__files_read_601e4eb6", "s__files_read_2b733164", "s__files_read"]


async def test_two_servers_and_the_agent_keep_their_tools_apart(server, plain):
    def s__add(a: int, b: int) -> str:
        return "mine"

    model = FakeProvider([[ADD, call("t__add", a=1, b=1)], "Done."])
    async with Agent(model, tools=[s__add], middleware=[server, plain.tools("t")]) as agent:
        codes, (own, other) = await diagnostics(agent)
    assert (own.text, other.content[0].text) == ("mine", "The sum is 2.")
    assert set(codes) == {"mcp_name_taken"}
    with pytest.raises(ConfigError, match="Two MCP servers are named 's'"):
        await Agent(FakeProvider(), middleware=[server, plain.tools()]).send("Go.")


async def test_arguments_are_checked_and_text_is_read_only_where_it_does_not_fit(server, plain):
    bad = [call("s__add", a="two", b=3), call("s__add", a=1), call("s__echo", text="\ud800")]
    good = [call("s__echo", text="123", tags='["a"]'), call("s__add", a="2", b="3")]
    word, short, broken, echoed, added = await play(server, bad, good)
    assert "a: 'two' is not of type 'integer'" in word.text
    assert "'b' is a required property" in short.text
    assert "surrogate" in broken.text
    assert json.loads(echoed.text) == {"text": "123", "tags": ["a"]}
    assert added.text == 'The sum is 5.\n{"sum": 5}'
    assert len(plain.lines("call")) == 2
    schema = next(it.schema for it in await server.tools() if it.name == "s__echo")
    assert (list(schema), list(schema["properties"])) == (
        ["type", "properties", "description"],
        ["text", "tags", "id"],
    )


async def test_a_null_that_does_not_fit_counts_as_left_out(shared):
    turn = [call("s__echo", text="a", tags=None, free=None), call("s__add", a=1, b=None)]
    echoed, short = await play(shared, turn)
    assert json.loads(echoed.text) == {"text": "a", "free": None}
    assert "'b' is a required property" in short.text


def words(text):
    return {"type": "text", "text": text}


async def test_structured_content_is_said_once_and_errors_are_error_results(shared):
    replies = [
        {"content": [words('{ "a": 1 }')], "structuredContent": {"a": 1}},
        {"content": [], "structuredContent": {"a": 1}},
        {"content": [words("Hi.")], "structuredContent": {"result": "Hi."}},
        {"content": []},
        {"content": [words("No such city.")], "isError": True},
        {"content": [], "isError": True},
        {"content": "nonsense"},
    ]
    refusals = [call("s__refuse", code=-32602), call("s__refuse", code=-32603)]
    got = await play(shared, [call("s__reply", **it) for it in replies], refusals)
    assert [it.value for it in got[:5]] == [{"a": 1}, {"a": 1}, "Hi.", None, "No such city."]
    assert [it.is_error for it in got] == [False] * 4 + [True] * 5
    assert "gave no reason" in got[5].text
    assert ["unknown" in it.text for it in got[6:]] == [True, False, True]


async def test_progress_becomes_events(shared):
    agent = Agent(FakeProvider([call("s__steps"), "Done."]), middleware=[shared])
    async with agent.run("Go.") as run:
        heard = [(it.message, it.fraction) async for it in run if it.type == "tool_progress"]
    assert heard == [("1 of 4", 0.25), ("Half.", None)]


async def test_a_timeout_reaches_the_server_and_keeps_the_connection(plain):
    async with plain.tools(timeout=0.2) as server:
        (late,) = await play(server, call("s__hang"))
        await until(lambda: plain.lines("cancelled"))
        await server.tools()
    assert "timed out after 0.2 s; its outcome is unknown" in late.text
    assert len(plain.pids()) == 1


async def test_a_call_that_the_server_dies_in_is_not_repeated_and_the_next_reconnects(
    server, plain
):
    lost, added = await play(server, call("s__die"), ADD)
    assert lost.is_error and "outcome is unknown" in lost.text
    assert not added.is_error
    assert plain.lines("call") == ["call die", "call add"]
    assert len(plain.pids()) == 2


async def test_a_server_that_died_while_idle_is_started_again_for_the_next_call(server, plain):
    tools = await server.tools()
    os.kill(plain.pids()[0], signal.SIGKILL)
    await until(lambda: all(it.ended for it in server._remote._connections))
    (added,) = results(await Agent(FakeProvider([ADD, "Done."]), tools=tools).send("Go."))
    assert not added.is_error


@pytest.mark.slow
async def test_a_server_that_has_frozen_is_replaced_when_it_fails_to_list(plain):
    async with plain.tools(quirk="freeze", timeout=0.05, connect_timeout=1) as server:
        await play(server, ADD)
        assert len(await server.tools()) == 14
        await until(lambda: plain.living() == plain.pids()[1:])
    assert len(plain.pids()) == 2


async def test_a_server_that_stays_down_fails_its_calls_and_not_the_run(server, plain):
    await server.tools()
    plain.journal.with_suffix(".down").touch()
    agent = Agent(FakeProvider([call("s__die"), ADD, "Done."]), middleware=[server])
    codes, (_, refused) = await diagnostics(agent)
    assert codes == ["mcp_unreachable"]
    assert "The call did not run" in refused.text


@pytest.mark.parametrize(
    ("quirk", "seconds", "why"),
    [
        ("exit", 60, "ended before the handshake"),
        ("mute", 0.1, "did not answer within 0.1 s"),
        ("circle", 60, "pages go round in a circle"),
    ],
)
async def test_a_server_that_never_worked_fails_the_run_with_the_cause(plain, quirk, seconds, why):
    async with plain.tools(quirk=quirk, connect_timeout=seconds) as server:
        with pytest.raises(LiteAgentError, match=f"'s'.*{why}"):
            await play(server)
    assert plain.living() == []


async def test_a_missing_program_is_named(tmp_path):
    with pytest.raises(LiteAgentError, match="no-such-program"):
        await MCPTools("s", [tmp_path / "no-such-program"]).tools()


@pytest.mark.parametrize("quirk", ["", "unannounced"])
async def test_a_changed_list_is_offered_in_the_next_turn(plain, quirk):
    async with plain.tools(quirk=quirk) as server:
        _, new, gone = await play(server, call("s__learn"), [call("s__learnt"), call("s__learn")])
    assert new.text == "learnt"
    assert "no tool named 's__learn'" in gone.text


async def test_an_unchanged_list_is_fetched_once_a_run_and_keeps_the_prompt_as_it_was(
    server, plain
):
    model = FakeProvider([ADD, ADD, "Done.", "Done."])
    agent = Agent(model, middleware=[server])
    await agent.send("Go.")
    await agent.send("Go.")
    assert len(plain.lines("list")) == 2 * 4  # pages
    assert len({tuple(it.tools) for it in model.requests}) == 1


async def test_hints_grant_nothing(server, plain):
    for tool in await server.tools():
        assert not (tool.traits.idempotent or tool.traits.resumable or tool.traits.internal)
        assert tool.traits.security.effects == "external"
    gate = Permission(Policy(deny=["s__echo"], default="ask"))
    model = FakeProvider([[ADD, call("s__echo", text="a")]])
    agent = Agent(model, middleware=[gate, server], checkpointer=MemoryCheckpointer())
    assert [it.call.name for it in (await agent.send("Go.")).pending] == ["s__add"]
    assert plain.lines("call") == []


async def test_an_approved_call_whose_server_is_down_runs_once_it_is_back(plain):
    store = MemoryCheckpointer()

    def agent(*script):
        layers = [plain.tools(), Permission(Policy(default="ask"))]
        return Agent(FakeProvider(script), middleware=layers, checkpointer=store)

    async with agent(ADD) as first:
        (pending,) = (await first.send("Go.", session_id="s")).pending
    plain.journal.with_suffix(".down").touch()
    async with agent("Done.") as second:
        with pytest.raises(LiteAgentError, match="cannot be reached"):
            await second.send(session_id="s", decisions={pending.id: True})
        plain.journal.with_suffix(".down").unlink()
        (added,) = results(await second.send(session_id="s"))
    assert added.text.startswith("The sum is 5.")
    assert plain.lines("call") == ["call add"]


async def test_a_server_gets_only_the_environment_that_it_is_given(plain, monkeypatch, tmp_path):
    monkeypatch.setenv("SOME_API_KEY", "secret")
    async with plain.tools(env={"ASKED": "yes"}, cwd=tmp_path) as server:
        seen = json.loads((await play(server, call("s__env")))[0].text)
    assert "SOME_API_KEY" not in seen
    assert (seen["ASKED"], seen["PATH"], seen["cwd"]) == ("yes", os.environ["PATH"], str(tmp_path))


async def test_programs_get_data_and_pass_the_gate(plain):
    code = """
print((await my_server.add(2, 3))["sum"], await my_server.files_read())
try:
    await my_server.echo(text="a")
except ToolError as error:
    print("denied" in str(error))
"""
    capability = await plain.tools("my-server").capability()
    assert len(capability.functions) == 14
    with pytest.raises(ToolError, match="Bad"):
        await capability.call("reply", content=[words("Bad.")], isError=True)
    gate = Permission(Policy(deny=["my-server__echo"], default="allow"))
    model = FakeProvider([call("run_code", code=code), "Done."])
    async with Agent(model, tools=[CodeMode([capability])], middleware=[gate]) as agent:
        (printed,) = results(await agent.send("Go."))
    assert printed.text.split() == ["5", "files_read", "True"]
    assert plain.living() == []


@pytest.mark.parametrize(
    ("name", "server", "options", "why"),
    [
        (" ", ["x"], {}, "needs a name"),
        ("a", "uvx mcp-server-time", {}, "command as a list"),
        ("a", [], {}, "list of strings"),
        ("a", ["x"], {"env": {"KEY": None}}, "'KEY'.*string"),
        ("a", ["x"], {"headers": {"A": "b"}}, "for a URL"),
        ("a", ["x"], {"timeout": 0}, "above 0"),
        ("a", "http://127.0.0.1:1", {"env": {"A": "b"}}, "for a command"),
        ("a", "http://127.0.0.1:1", {"headers": {"A": "b\nc"}}, "line break"),
    ],
)
def test_what_cannot_work_is_refused_at_once(name, server, options, why):
    with pytest.raises(ConfigError, match=why):
        MCPTools(name, server, **options)


@pytest.mark.slow
def test_a_tool_conforms(plain):
    async def factory(name="s__add"):
        return next(it for it in await plain.tools().tools() if it.name == name)

    report = check_conformance("tool", factory, sample_arguments=[{"a": 1, "b": 2}])
    assert report, str(report)
    passed = {it.rule for it in report.results if it.outcome == "pass"}
    assert passed >= {"tool.execute", "tool.validate", "tool.close", "tool.trio"}
    # A sum can end before it is cancelled.
    hang = partial(factory, "s__hang")
    report = check_conformance("tool", hang, rules="tool.cancel", sample_arguments=[{}])
    assert [it.outcome for it in report.results] == ["pass"], str(report)
    assert plain.living() == []

"""Servers that others wrote: mcp-server-time, and npm's server-everything."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec

import pytest

from lite_agent import Agent, Image
from lite_agent.codemode import CodeMode
from lite_agent.integrations.mcp import MCPTools
from lite_agent.testing import FakeProvider, call
from tests.components import missing
from tests.integrations.mcp.support import ROOT, play, results

pytestmark = pytest.mark.slow

NOON = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}

# server-everything would listen on every interface.
ON_LOOPBACK = (
    "data:text/javascript,import {Server} from 'node:net';"
    "const listen = Server.prototype.listen;"
    "Server.prototype.listen = function (port, done) {"
    "return listen.call(this, Number(port), '127.0.0.1', done)}"
)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def time_server():
    if find_spec("mcp_server_time") is None:
        missing("mcp-server-time is not installed")
    return [sys.executable, "-m", "mcp_server_time", "--local-timezone=UTC"]


@pytest.fixture
def everything(tmp_path):
    if not shutil.which("npm"):
        missing("npm is not on PATH")
    options = ["--silent", "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline"]
    package = "@modelcontextprotocol/server-everything@2026.8.31"
    subprocess.run(["npm", "install", *options, "--prefix", ".", package], cwd=tmp_path, check=True)
    return tmp_path / "node_modules/.bin/mcp-server-everything"


async def test_the_time_server_answers_and_refuses(time_server):
    async with MCPTools("time", time_server) as server:
        nowhere = call("time__get_current_time", timezone="Atlantis/Capital")
        noon, refused = await play(server, [call("time__convert_time", **NOON), nowhere])
        traits = [it.traits for it in await server.tools()]
    assert "T21:00:00+09:00" in noon.text
    assert refused.is_error and "Atlantis" in refused.text
    assert [it.idempotent for it in traits] == [False, False]


def test_the_example_serves_an_agent_that_uses_the_time_server(time_server):
    done = subprocess.run(
        [sys.executable, ROOT / "examples/mcp_clock.py"],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.stdout.splitlines() == [
        "[Turn 1]",
        "[Calling time__convert_time]",
        "[Turn 2]",
        "It is 21:00 in Tokyo.",
    ], done.stderr
    assert done.returncode == 0


async def check_everything(server):
    turn = [
        call("all__get-tiny-image"),
        call("all__get-structured-content", location="Chicago"),
        call("all__get-resource-links", count=1),
        call("all__get-env"),
        call("all__trigger-long-running-operation", duration=0.2, steps=2),
    ]
    async with Agent(FakeProvider([turn, "Done."]), middleware=[server]).run("Go.") as run:
        fractions = [it.fraction async for it in run if it.type == "tool_progress"]
        picture, weather, links, env, waited = results(await run.result())
    assert "all__simulate-research-query" not in [it.name for it in await server.tools()]
    assert any(isinstance(it, Image) for it in picture.content)
    assert "temperature" in weather.value
    assert "[A link to " in links.text
    assert fractions[0] == 0.5 and not waited.is_error
    code = 'print(sorted(await all.get_structured_content(location="Chicago")))'
    model = FakeProvider([call("run_code", code=code), "Done."])
    async with Agent(model, tools=[CodeMode([await server.capability()])]) as agent:
        assert "'temperature'" in results(await agent.send("Go."))[0].text
    await check_resources_and_prompts(server)
    return env.text


async def check_resources_and_prompts(server):
    resources = await server.resources()
    template, fixed = resources[0], resources[-1]
    assert template.is_template and not fixed.is_template
    for uri in (template.uri.replace("{resourceId}", "1"), fixed.uri):
        assert (await server.read_resource(uri))[0].text.startswith(f"[{uri}]\n")
    assert {it.name: it.required for it in await server.prompts()}["args-prompt"] == ("city",)
    (message,) = await server.get_prompt("args-prompt", {"city": "Oslo"})
    assert "Oslo" in message.text


async def test_everything_on_both_transports(everything, monkeypatch):
    """One test, since each worker would install the server again."""
    monkeypatch.setenv("SOME_API_KEY", "secret")
    async with MCPTools("all", [everything], env={"ASKED": "yes"}) as server:
        env = await check_everything(server)
    assert "ASKED" in env and "SOME_API_KEY" not in env
    await check_http_started_again_and_killed_in_a_call(everything)


@contextmanager
def listening(program, port):
    env = {"PATH": os.environ["PATH"], "PORT": str(port)}
    command = ["node", "--import", ON_LOOPBACK, os.path.realpath(program), "streamableHttp"]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=env, text=True, **pipes) as process:
        try:
            assert any("listening" in line for line in process.stderr)
            yield process
        finally:
            process.kill()


async def check_http_started_again_and_killed_in_a_call(everything):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    async with MCPTools("all", f"http://127.0.0.1:{port}/mcp") as server:
        with listening(everything, port):
            await check_everything(server)
            await server.tools()  # a session that the next process never knew
        with listening(everything, port) as process:
            (echoed,) = await play(server, call("all__echo", message="hi"))
            assert echoed.text == "Echo: hi"
            long = call("all__trigger-long-running-operation", duration=10, steps=100)
            async with Agent(FakeProvider([long, "Done."]), middleware=[server]).run("Go.") as run:
                async for event in run:
                    if event.type == "tool_progress":
                        process.kill()
                assert "outcome is unknown" in results(await run.result())[0].text

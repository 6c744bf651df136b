import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import anyio
import pytest

from lite_agent import Agent
from lite_agent.core import ConfigError
from lite_agent.middleware import Retry
from lite_agent.strategies import AnthropicProvider, OpenAIProvider, TransformersProvider
from lite_agent.strategies import check_model_call as check
from lite_agent.strategies.providers.probe.trials import probe
from lite_agent.testing import FakeProvider, ScriptedServer, allow_model_calls, forbid_model_calls

VARIABLE = "LITE_AGENT_FORBID_MODEL_CALLS"


@pytest.fixture
def local_model():
    """A server of this test's own that is no `ScriptedServer`, and the POSTs that it got."""
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(self.path)
            self.send_error(500)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", posts
        server.shutdown()


async def test_a_model_on_this_machine_is_forbidden_and_not_retried(local_model):
    url, posts = local_model
    with forbid_model_calls():
        for kind in (OpenAIProvider, AnthropicProvider):
            with pytest.raises(ConfigError, match=r"forbid_model_calls\(\) forbids .*'m'"):
                await Agent(kind("m", base_url=url), middleware=[Retry()]).send("Hi")
        with pytest.raises(ConfigError, match="forbids"):
            await probe(url, model="m")
    assert posts == []


def test_the_in_process_model_is_forbidden_before_it_loads_also_from_sync_code(tmp_path):
    with forbid_model_calls(), pytest.raises(ConfigError, match="in this process"):
        Agent(TransformersProvider(str(tmp_path))).send_sync("Hi")


async def test_fakes_and_scripted_servers_still_answer():
    with forbid_model_calls(), ScriptedServer(["Served."]) as server:
        assert (await Agent(FakeProvider(["Faked."])).send("Hi")).text == "Faked."
        async with Agent(OpenAIProvider("m", base_url=server.url)) as agent:
            assert (await agent.send("Hi")).text == "Served."


async def test_the_variable_forbids_until_a_block_allows(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        for url in (None, f"http://127.0.0.1:{port}/v1", f"https://127.0.0.1:{port}"):
            monkeypatch.setenv(VARIABLE, "0")
            await check("m", url)
            monkeypatch.setenv(VARIABLE, "1")
            with allow_model_calls():
                await check("m", url)
            with pytest.raises(ConfigError, match=VARIABLE):
                await check("m", url)


async def test_a_block_holds_for_its_own_task_only():
    inside = anyio.Event()

    async def forbidding():
        with forbid_model_calls():
            inside.set()
            with pytest.raises(ConfigError):
                await check("m")
            await anyio.sleep_forever()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(forbidding)
        await inside.wait()
        await check("m")
        tasks.cancel_scope.cancel()

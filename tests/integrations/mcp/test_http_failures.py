"""An HTTP server that forgets its sessions, drops a reply or goes away."""

import pytest
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from lite_agent import Agent, LiteAgentError
from lite_agent.integrations.mcp import MCPTools
from lite_agent.testing import FakeProvider, call
from tests.integrations.mcp.support import play, results, served


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Flaky:
    def __init__(self):
        self.session, self.unknown_status, self.ran = "1", 404, []

    def restart(self):
        self.session += "1"

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            await (await self.answer(Request(scope, receive)))(scope, receive, send)

    async def answer(self, request):
        if request.method != "POST":
            return Response(status_code=405)
        message = await request.json()
        if message["method"] == "initialize":
            about = {"name": "flaky", "version": "1"}
            result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": about}
        elif request.headers.get("mcp-session-id") != self.session:
            return Response(status_code=self.unknown_status)
        elif "id" not in message:
            return Response(status_code=202)
        elif message["method"] == "tools/list":
            names = ("work", "drop", "gateway")
            result = {"tools": [{"name": it, "inputSchema": {"type": "object"}} for it in names]}
        else:
            self.ran.append(message["params"]["name"])
            if self.ran[-1] == "drop":
                return Response(media_type="text/event-stream")
            if self.ran[-1] == "gateway":
                return Response(status_code=504)
            result = {"content": []}
        reply = {"jsonrpc": "2.0", "id": message["id"], "result": result}
        return JSONResponse(reply, headers={"mcp-session-id": self.session})


@pytest.fixture(scope="module")
def running():
    flaky = Flaky()
    with served(flaky) as flaky.url:
        yield flaky


@pytest.fixture
def flaky(running):
    running.ran.clear()
    return running


async def test_a_reply_that_is_lost_is_unknown_and_not_asked_for_again(flaky):
    async with MCPTools("s", flaky.url) as server:
        *lost, worked = await play(server, call("s__drop"), call("s__gateway"), call("s__work"))
    assert ["outcome is unknown" in it.text for it in lost] == [True, True]
    assert not worked.is_error
    assert flaky.ran == ["drop", "gateway", "work"]


@pytest.mark.parametrize(("status", "failed"), [(404, [False, False]), (400, [True, False])])
async def test_a_forgotten_session_is_opened_again(flaky, status, failed):
    flaky.unknown_status = status
    async with MCPTools("s", flaky.url) as server:
        model = FakeProvider([call("s__work"), call("s__work"), "Done."])
        agent = Agent(model, tools=await server.tools())
        flaky.restart()
        assert [it.is_error for it in results(await agent.send("Go."))] == failed
        assert len(flaky.ran) == failed.count(False)
        flaky.restart()
        assert len(await server.tools()) == 3


async def test_a_server_that_is_gone_is_named_without_its_url():
    with served(Flaky()) as url:
        pass
    with pytest.raises(LiteAgentError, match=r"'s' cannot be reached.*ConnectError") as caught:
        await MCPTools("s", url + "?key=secret").tools()
    assert "secret" not in str(caught.value)

import json
from base64 import b64encode

import pytest
from mcp.server import MCPServer

from lite_agent import ConfigError, Image, LiteAgentError
from lite_agent.integrations.mcp import MCPPrompt, MCPResource, MCPTools
from lite_agent.middleware import Permission
from lite_agent.strategies import MemoryCheckpointer, Policy, ToolSearch
from lite_agent.testing import call
from tests.integrations.mcp.support import observe, play, results, served
from tests.support import cut_after, scripted

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(20)
READ = call("s__read_resource", uri="book://1")


def handbook():
    server = MCPServer("handbook")

    @server.resource("pages://logo", mime_type="image/png")
    def logo() -> bytes:
        return PNG

    @server.resource("pages://topics/{name}")
    def topic(name: str) -> str:
        """One topic."""
        return f"All about {name}."

    @server.prompt()
    def review(code: str, tone: str = "kind") -> str:
        """Review code."""
        return f"Be {tone} about {code}"

    return server.streamable_http_app()


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_an_application_uses_a_server_of_the_mcp_package(anyio_backend):
    with served(handbook()) as url:
        async with MCPTools("s", url) as server:
            assert await server.resources() == [
                MCPResource("pages://topics/{name}", "topic", "One topic.", "text/plain", True),
                MCPResource("pages://logo", "logo", "", "image/png", False),
            ]
            assert await server.prompts() == [
                MCPPrompt("review", "Review code.", {"code": "", "tone": ""}, ("code",))
            ]
            assert await server.read_resource("pages://logo") == [
                Image.from_bytes(PNG, "image/png")
            ]
            page = await server.read_resource("pages://topics/tea")
            history = await server.get_prompt("review", {"code": "x = 1"})
            with pytest.raises(LiteAgentError, match="'s' did not read 'pages://nothing': "):
                await server.read_resource("pages://nothing")
            with pytest.raises(LiteAgentError, match="did not give the prompt 'review': "):
                await server.get_prompt("review")
            with pytest.raises(ConfigError, match="must be a string, not int"):
                await server.get_prompt("review", {"code": 1})
    agent = scripted(*[lambda request: request.messages[-1].text] * 2)
    assert (await agent.send(history=history)).text == "Be kind about x = 1"
    assert (await agent.send(["Sum up.", *page])).text.endswith("All about tea.")


async def test_a_server_with_neither_has_empty_lists_and_the_model_gets_no_reader_unasked(plain):
    async with plain.tools() as server:
        assert await server.resources() == await server.prompts() == []
        assert not [it for it in await server.tools() if "resource" in it.name]


async def test_the_model_pages_through_resources_and_reads_one(plain):
    lists = [call("s__list_resources", **it) for it in ({}, {"skip": 100}, {"containing": "K 14"})]
    async with plain.tools(quirk="library", resources=True) as server:
        (*pages, book), heard = await observe(server, [*lists, READ])
        assert {"list_resources", "read_resource"} <= (await server.capability()).functions.keys()
    counts = [(len(it.value["resources"]), it.value["more"]) for it in pages]
    assert counts == [(100, 50), (50, 0), (11, 0)]
    assert book.text.startswith("[book://1]\nOnce.") and not book.is_error
    assert any("has no uri" in it.message for it in heard)
    assert any("not valid base64" in it.message for it in heard)


async def test_a_server_that_dies_in_a_read_gives_an_error_and_comes_back(plain):
    async with plain.tools(quirk="library", resources=True) as server:
        lost, book = await play(server, call("s__read_resource", uri="book://fatal"), READ)
    assert lost.is_error and "did not read 'book://fatal'" in lost.text
    assert "Once." in book.text


async def test_a_tool_of_the_server_keeps_its_name(plain):
    async with plain.tools(quirk="clash", resources=True) as server:
        (result,), (note,) = await observe(server, READ)
    assert result.text == "read_resource" and "Its own tool 'read_resource'" in note.message


@pytest.mark.parametrize("searched", [False, True])
async def test_a_read_outlasts_an_approval_a_restart_and_a_crash(plain, searched):
    def process(store, step):
        server = plain.tools(quirk="library", resources=True)
        tools, gate = (
            [ToolSearch(server) if searched else server],
            Permission(Policy(default="ask")),
        )
        return scripted(step, tools=tools, middleware=[gate], checkpointer=store)

    store = MemoryCheckpointer()
    request = call("call_tool", name=READ.name, arguments=READ.arguments) if searched else READ
    async with process(store, request) as agent:
        (pending,) = (await agent.send("Go", session_id="s")).pending
    assert (pending.call.name, plain.lines("resources/read")) == (READ.name, [])
    async with process(store, "ok") as agent:
        await agent.send(session_id="s", decisions={pending.id: True})
    async with process(await cut_after(store, "s", '"started"', 1 + searched), "ok") as agent:
        assert "Once." in results(await agent.send(session_id="s"))[0].text
    assert len(plain.lines("resources/read")) == 2 and not plain.living()


async def test_odd_prompts_are_read_as_far_as_they_can_be(plain, caplog):
    picture = {"type": "image", "data": b64encode(PNG).decode(), "mimeType": "image/png"}
    sent = [("system", "Be brief."), ("user", [{"type": "text", "text": "Draw."}])]
    sent += [("assistant", {"type": "text", "text": "Here."}), ("assistant", picture)]
    given = json.dumps([{"role": role, "content": content} for role, content in sent])
    async with plain.tools(quirk="library") as server:
        assert await server.prompts() == [MCPPrompt("plain", "", {}, ())]
        messages = await server.get_prompt("plain", {"messages": given})
        with pytest.raises(LiteAgentError, match="a message has no content"):
            await server.get_prompt("plain", {"messages": "[{}]"})
    assert [(it.role, [part.type for part in it.parts]) for it in messages] == [
        ("user", ["text", "text"]),
        ("assistant", ["text"]),
        ("user", ["image"]),
    ]
    assert caplog.text.count("A prompt is left out") == 2

"""Odd tools in a list, and odd names of servers."""

import json
import re

import pytest
from jsonschema import Draft202012Validator

from lite_agent.integrations.mcp import MCPTools
from lite_agent.testing import call
from tests.integrations.mcp.support import SAY, observe, play, scripted

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


def taking(**properties):
    return {"type": "object", "properties": properties}


def quoting(rules):
    return {"description": f"Must also match: {json.dumps(rules)}"}


@pytest.mark.parametrize("version", ["2025-06-18", "2026-07-28"])
async def test_an_odd_tool_is_named_once_and_spoils_no_other(tmp_path, version, caplog):
    usable = {
        "union": {"inputSchema": {"anyOf": [taking(a=TEXT), taking(b=NUMBER)]}},
        "absent": {},
        "null": {"inputSchema": None},
        "php": {"inputSchema": {"type": "object", "properties": []}},
        "flag": {"inputSchema": taking(a={"type": "string", "required": True})},
        "output": {"inputSchema": taking(), "outputSchema": "text", "annotations": 1},
    }
    deep = json.loads('{"not": ' * 150 + "{}" + "}" * 150)
    unusable = {"text": {"inputSchema": TEXT}, "number": {"inputSchema": 1}}
    unusable["deep"] = {"inputSchema": deep}
    entries = [{"name": name, **it} for name, it in (usable | unusable).items()]
    async with scripted(tmp_path, [SAY, *entries, SAY, None], version) as server:
        got, heard = await observe(server, *(call(f"s__{it}", a="x") for it in ["say", *usable]))
        tools = await server.tools()
    assert {it.text for it in got} == {'{"a": "x"}'}
    assert {it.name for it in tools} == {f"s__{it}" for it in ["say", *usable]}
    for tool in tools:
        Draft202012Validator.check_schema(tool.schema)
    assert {it.code for it in heard} == {"mcp_odd_tool"}
    named = [*(f"{it!r} is offered" for it in usable), *(f"{it!r} is left out" for it in unusable)]
    for words, diagnostic in zip([*named, "second tool", "Tool 12"], heard, strict=True):
        assert words in diagnostic.message
        assert diagnostic.message in caplog.messages


async def test_a_tool_that_the_protocol_rules_out_is_named(tmp_path):
    odd = {"name": "odd", "inputSchema": taking(a={**TEXT, "x-mcp-header": "a b"})}
    async with scripted(tmp_path, [SAY, odd], "2026-07-28") as server:
        _, (diagnostic,) = await observe(server)
    assert "'odd' is left out: its x-mcp-header" in diagnostic.message


async def test_a_schema_becomes_valid_and_loses_nothing(tmp_path):
    query = {"$defs": {"Query": taking(a=TEXT) | {"required": ["a"]}}}
    cases = [
        (taking(a={"type": "int"}, b="string"), taking(a=quoting({"type": "int"}), b=TEXT)),
        (taking(a={"$ref": "#/nowhere"}), taking(a=quoting({"$ref": "#/nowhere"}))),
        (taking(a={"items": [TEXT], "title": None}), taking(a={"prefixItems": [TEXT]})),
        (taking(a=True, required={}, items=TEXT), taking(a=True, required={}, items=TEXT)),
        ({"$ref": "#/$defs/Query", **query}, query["$defs"]["Query"] | query),
    ]
    entries = [{"name": str(n), "inputSchema": given} for n, (given, _) in enumerate(cases)]
    async with scripted(tmp_path, entries) as server:
        assert [it.schema for it in await server.tools()] == [offered for _, offered in cases]


async def test_each_alternative_at_the_root_is_offered_and_enforced(tmp_path):
    get = taking(action={"const": "get"}, id=NUMBER) | {"required": ["id"]}
    put = taking(action={"const": "put"}, to={"$ref": "#/oneOf/0/properties/id"})
    schema = {"oneOf": [get, {"$ref": "#/$defs/Put"}], "$defs": {"Put": put}}
    async with scripted(tmp_path, [{"name": "do", "inputSchema": schema}]) as server:
        (tool,) = await server.tools()
        good, bad = await play(
            server, call("s__do", action="put", to=1), call("s__do", action="get")
        )
    assert (good.is_error, bad.is_error) == (False, True)
    assert list(tool.schema["properties"]) == ["action", "id", "to"]
    assert '"required":["id"]' in tool.schema["description"]
    fits = Draft202012Validator(tool.schema).is_valid
    assert fits({"action": "put", "to": 1}) and fits({"action": "get", "id": 1})
    assert not fits({"action": "put", "to": "x"}) and not fits({"action": "post"})


async def test_what_every_branch_requires_stays_required(tmp_path):
    parts = [taking(a=TEXT) | {"required": ["a"]}, taking(b=NUMBER) | {"required": ["b"]}]
    async with scripted(tmp_path, [{"name": "do", "inputSchema": {"allOf": parts}}]) as server:
        (tool,) = await server.tools()
    assert tool.schema["required"] == ["a", "b"]


def test_any_name_gives_a_prefix_of_its_own_that_vendors_take():
    plain = ["time", "my-server", "Team_Docs", "a" * 32]
    odd = ["example.docs-server", "com.example/docs", "Team Docs", "Team.Docs", "3d-models"]
    odd += ["a" * 36, "a" * 37, "a__b", "a_", "_", "文档", "日历", "a" * 22 + " b" * 9, "a\n"]
    prefixes = [MCPTools(it, ["x"]).prefix for it in plain + odd]
    assert prefixes[:4] == plain
    assert len(set(prefixes)) == len(prefixes)
    assert all(re.fullmatch(r"(?!.*__)[A-Za-z][\w-]{0,31}(?<!_)", it, re.ASCII) for it in prefixes)


async def test_a_respelled_name_is_stable_and_reaches_its_server(tmp_path):
    async with scripted(tmp_path, name="Team Docs") as server:
        (result,) = await play(server, call("Team_Docs_ab10bf6b__say", a=1))
        assert (await server.capability()).name == "Team_Docs_ab10bf6b"
    assert result.text == '{"a": 1}'

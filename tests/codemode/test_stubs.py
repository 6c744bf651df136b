from dataclasses import dataclass
from datetime import date
from typing import Literal, TypedDict

import pytest
from pydantic import BaseModel

from lite_agent import tool
from lite_agent.codemode import Capability, CodeMode, identifier
from lite_agent.core import Traits
from tests.codemode.running import coder, run


class Row(TypedDict):
    id: int


@dataclass
class Order:
    id: str
    day: date


class Tree(BaseModel):
    children: list["Tree"] = []


def test_stubs_have_the_types_of_parameters_and_results():
    def orders(state: Literal["open", "done"], limit: int | None = None) -> list[Order]:
        """List orders.

        Args:
            limit: At most this many.
        """

    def rows(tree: Tree) -> list[Row] | None: ...

    def opaque() -> object.__class__: ...

    lines = CodeMode([rows, opaque, Capability("shop", "The shop.", [orders])]).description
    assert lines.splitlines()[2:] == [
        'Tree = {"children"?: list[Tree]}',
        'Row = {"id": int}',
        'Order = {"id": str, "day": str[date]}',
        'rows(tree: {"children"?: list[Tree]}) -> list[Row] | None',
        "opaque()",
        "# shop: The shop.",
        "shop.orders(state: 'open' | 'done', limit: int | None = None) -> list[Order]"
        "  # List orders. limit: At most this many.",
    ]


class Foreign:
    name, description, traits = "get-mail", "Mail.", Traits()

    def __init__(self, field, **more):
        self.schema = {"type": "object", "properties": {"from": field}, **more}

    async def execute(self, ctx, arguments):
        return arguments


@pytest.mark.parametrize(
    ("field", "more", "written"),
    [
        ({"type": "string"}, {"required": None, "$defs": None}, "str"),
        ({"properties": {"a": {"type": "integer"}}, "required": True}, {}, '{"a"?: int}'),
        ({"type": "string", "enum": None, "anyOf": 1}, {}, "str"),
        ({"type": "object", "properties": ["a"]}, {}, "dict"),
    ],
)
def test_a_keyword_of_the_wrong_type_counts_as_absent(field, more, written):
    assert f"get_mail(from_: {written} = ...)" in CodeMode([Foreign(field, **more)]).description


@pytest.mark.parametrize("name", ["", "__a", "--a", "3d", "class", "é", "a.b"])
def test_a_capability_takes_any_name_once_it_is_spelled(name):
    spelled = identifier(name)
    assert list(Capability(spelled, "", {spelled: Foreign({})}).functions) == [spelled]


async def test_any_tool_can_be_called_whatever_its_names():
    async with coder([Foreign({"type": ["string", "null"]})]) as agent:
        assert "get_mail(from_: str | None = ...)" in agent.tools[0].description
        assert await run(agent, "print(await get_mail(from_='a'))") == "{'from': 'a'}"


async def test_a_large_set_is_looked_up_on_demand():
    def echo(n: int) -> int:
        return n

    many = [tool(echo, name=f"tool_{n}", description=f"About topic{n}x.") for n in range(400)]
    async with coder(many) as agent:
        description = agent.tools[0].description
        assert len(description) < 5000 and "n: int" not in description
        found = await run(agent, "print(await describe('topic317x'))")
        assert found == "tool_317(n: int) -> int  # About topic317x."
        assert await run(agent, "print(await tool_317(4))") == "4"

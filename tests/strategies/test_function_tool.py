from __future__ import annotations

import enum
import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import TYPE_CHECKING, Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, ConfigDict, Field, SecretStr

from lite_agent import ConfigError, ToolContext, ToolError, tool
from lite_agent.testing import call
from tests.support import add, results, scripted

if TYPE_CHECKING:
    from decimal import Decimal


class Colour(enum.Enum):
    RED = "red"


class Tree(BaseModel):
    title: str
    forest: Forest | None = None


class Forest(BaseModel):
    trees: list[Tree] = []


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    day: date


class Login(BaseModel):
    password: SecretStr
    n: int


@dataclass
class Point:
    x: int


async def outcome(function, /, **arguments):
    made = tool(function)
    result = await scripted(call(made.name, **arguments), "ok", tools=[made]).send("Go")
    return results(result.messages)[0]


def test_the_schema_comes_from_the_signature_and_the_docstring():
    @tool
    def search(
        ctx: ToolContext[Decimal],
        query: str,
        colour: Colour = Colour.RED,
        limit: Annotated[int, Field(gt=0, description="How many.")] | None = None,
    ):
        """Search.

        Slowly.

        Args:
            query: What to find.

        Returns:
            The titles.
        """

    assert search.description == "Search.\n\nSlowly.\n\nReturns: The titles."
    limit = {"description": "How many.", "exclusiveMinimum": 0, "type": "integer"}
    assert search.schema == {
        "type": "object",
        "additionalProperties": False,
        "required": ["query"],
        "properties": {
            "query": {"type": "string", "description": "What to find."},
            "colour": {"type": "string", "enum": ["red"], "default": "red"},
            "limit": {"anyOf": [limit, {"type": "null"}], "default": None},
        },
    }


@pytest.mark.parametrize(
    "doc", ["Do.\n\n:param a: It.", "Do.\n\nParameters\n----------\na : int\n    It."]
)
def test_other_docstring_styles_are_read(doc):
    def function(a: int): ...

    function.__doc__ = doc
    made = tool(function)
    assert (made.description, made.schema["properties"]["a"]["description"]) == ("Do.", "It.")


def test_recursive_and_tagged_models_give_a_schema_whose_references_resolve():
    @tool
    def plant(tree: Tree, pet: Annotated[Cat | Dog, Field(discriminator="kind")]): ...

    jsonschema.Draft202012Validator.check_schema(plant.schema)
    deep = {"title": "a", "forest": {"trees": [{"title": "b", "forest": {"trees": []}}]}}
    jsonschema.validate({"tree": deep, "pet": {"kind": "dog"}}, plant.schema)
    deep["forest"]["trees"][0]["forest"]["trees"].append({"title": 5})
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"tree": deep, "pet": {"kind": "dog"}}, plant.schema)


def test_the_function_gets_real_values_under_any_parameter_name():
    @tool
    def f(
        schema: date,
        json: Colour,
        model_config: Point,
        _hidden: Strict,
        title: int | None = None,
        size: int = Field(3, ge=1),
    ): ...

    given = {"schema": "2026-01-02", "json": "red", "model_config": {"x": 1}}
    assert f.validate(given | {"_hidden": {"day": "2026-01-02"}}) == {
        "schema": date(2026, 1, 2),
        "json": Colour.RED,
        "model_config": Point(1),
        "_hidden": Strict(day=date(2026, 1, 2)),
        "title": None,
        "size": 3,
    }
    assert f.schema["required"] == ["schema", "json", "model_config", "_hidden"]
    assert "title" in f.schema["properties"]


def test_json_sent_as_a_string_is_read_but_a_string_stays_a_string():
    @tool
    def f(items: list[Point] | None, n: int, code: str, text: str): ...

    listed = '[{"x": 1}, "{\\"x\\": 2}"]'
    values = f.validate({"items": listed, "n": "5", "code": "123", "text": listed})
    assert values == {"items": [Point(1), Point(2)], "n": 5, "code": "123", "text": listed}
    with pytest.raises(ToolError, match="items"):
        f.validate({"items": "[1, 2", "n": 1, "code": "", "text": ""})


async def test_methods_partials_callables_and_wrappers_are_tools():
    class Till:
        total = 10

        @tool(sequential=True)
        def decorated(self, n: int):
            return self.total + n

        async def plain(self, ctx: ToolContext, n: int, /):
            return self.total + n

        async def __call__(self, n: int):
            return self.total + n

    def passing(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    async def based(base: int, n: int):
        return base + n

    till = Till()
    partials = [functools.partial(based, 10), functools.partial(based, base=10)]
    for function in [till.decorated, till.plain, till, passing(till.plain), *partials]:
        assert list(tool(function).schema["properties"]) == ["n"]
        assert (await outcome(function, n=1)).text == "11"
    assert (till.decorated(1), till.decorated.traits.sequential) == (11, True)
    assert (await outcome(partials[1], n=1, base=0)).is_error


async def test_a_type_that_is_local_to_the_caller_is_found():
    class Local(BaseModel):
        n: int

    def bare(it: Local):
        return it.n

    from lite_agent import Agent
    from lite_agent.testing import FakeProvider

    agent = Agent(FakeProvider([call("bare", it={"n": 3}), "ok"]), tools=[bare])
    assert results((await agent.send("Go")).messages)[0].text == "3"
    assert tool(bare).validate({"it": {"n": 1}}) == {"it": Local(n=1)}


async def test_layers_see_no_secret_and_the_tool_still_gets_it():
    class Rewrite:
        async def wrap_tool_call(self, ctx, call, call_next):
            assert "hunter2" not in str(call.arguments)
            changed = {"logins": [{**call.arguments["logins"][0], "n": 2}]}
            return await call_next(replace(call, arguments=changed))

    def login(logins: Iterable[Login]):
        return "".join(it.password.get_secret_value() * it.n for it in logins)

    script = [call("login", logins=[{"password": "hunter2", "n": 1}]), "ok"]
    result = await scripted(*script, tools=[login], middleware=[Rewrite()]).send("Go")
    assert results(result.messages)[0].text == "hunter2hunter2"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (Point(1), '{"x": 1}'),
        ({"at": datetime(2026, 1, 2), 1: {3}}, '{"at": "2026-01-02T00:00:00", "1": [3]}'),
        (float("nan"), "NaN"),
    ],
)
async def test_results_become_json(value, text):
    assert (await outcome(tool(lambda: value, name="f"))).text == text


async def test_a_result_that_contains_itself_is_an_error_result():
    loop = []
    loop.append(loop)
    assert "cannot be written as JSON" in (await outcome(tool(lambda: loop, name="f"))).text


def star(*items): ...
def unknown(price: Decimal): ...
def opaque(it: enum.auto): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("tools", "cause"),
    [
        ([tool(add, name="a.b")], "'a.b' cannot name"),
        ([tool(add, name="a b")], "cannot name"),
        ([tool(add, name="a" * 65)], "cannot name"),
        ([lambda: 1], "<lambda>"),
        ([add, add], "Two tools"),
        ([star], r"\*items"),
        ([unknown], "Decimal"),
        ([opaque], "no JSON form"),
        ([generator], "generator"),
        (["add"], "no tool"),
        (add, "takes a list"),
        ([scripted()], "as_tool"),
    ],
)
def test_a_tool_that_cannot_work_is_refused_when_the_agent_is_built(tools, cause):
    with pytest.raises(ConfigError, match=cause):
        scripted(tools=tools)


def test_a_set_of_tools_is_offered_in_the_same_order_in_every_process():
    agent = scripted(tools={tool(add, name=name) for name in "qwertyuiop"})
    assert [it.name for it in agent.tools] == sorted("qwertyuiop")

"""What a signature or a docstring says reaches the model, and holds for its arguments."""

import enum
import functools
import json
import re
import typing
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Generic, Literal, NotRequired, Required, TypeVar, Unpack

import jsonschema
import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    Base64Bytes,
    BaseModel,
    BeforeValidator,
    Field,
    create_model,
    field_validator,
    with_config,
)
from typing_extensions import Doc, ReadOnly, TypeAliasType, TypedDict

from lite_agent import Agent, ConfigError, ToolError, tool
from lite_agent.core.schema import Shape
from lite_agent.testing import FakeProvider, call
from tests.strategies.test_function_tool import outcome

T = TypeVar("T")


def descriptions(schema):
    return {name: it.get("description") for name, it in schema["properties"].items()}


@pytest.mark.parametrize("base", [typing.TypedDict, TypedDict])
async def test_unpacked_keywords_are_in_the_schema_and_validated(base):
    class Paging(base):
        limit: Annotated[int, Field(gt=0), "How many."]
        cursor: "NotRequired[str]"

    class Options(Paging, total=False):
        since: "ReadOnly[date]"
        exact: "Annotated[Required[bool], 'No typos.']"

    def search(query: str, **options: Unpack[Options]):
        """Search.

        Args:
            since: The first day.
        """
        return {name: type(it).__name__ for name, it in options.items()}

    made = tool(search)
    assert (made.description, made.schema["required"]) == ("Search.", ["query", "limit", "exact"])
    assert descriptions(made.schema) == {
        "query": None,
        "limit": "How many.",
        "cursor": None,
        "since": "The first day.",
        "exact": "No typos.",
    }
    good = {"query": "q", "limit": "2", "exact": True, "since": "2026-01-02"}
    assert (await outcome(made, **good)).value == {"limit": "int", "exact": "bool", "since": "date"}
    for bad in [{"limit": 0}, {"since": "soon"}, {"other": 1}]:
        with pytest.raises(ToolError, match=next(iter(bad))):
            made.validate(good | bad)
    assert "limit" not in tool(functools.partial(search, limit=1)).schema["properties"]


class Counts(TypedDict, extra_items=int):
    unit: str


def typed(unit: str, **counts: int): ...
def unpacked(**counts: Unpack[Counts]): ...


@pytest.mark.parametrize("function", [typed, unpacked])
def test_the_type_of_other_keywords_is_in_the_schema_and_validated(function):
    made = tool(function)
    assert made.schema["additionalProperties"] == {"type": "integer"}
    assert made.validate({"unit": "kg", "tea": "2"}) == {"unit": "kg", "tea": 2}
    with pytest.raises(ToolError, match="tea"):
        made.validate({"unit": "kg", "tea": "some"})


@with_config(str_to_lower=True)
class Configured(TypedDict):
    a: str


class Checked(TypedDict):
    a: str

    @field_validator("a")
    @classmethod
    def check(cls, value): ...


class Held(TypedDict, Generic[T]):
    a: T


@pytest.mark.parametrize("options", [Configured, Checked, Held[int], dict])
def test_unpacking_that_would_skip_a_rule_is_refused(options):
    def f(**given: Unpack[options]): ...

    with pytest.raises(ConfigError, match="as one parameter"):
        tool(f).schema  # noqa: B018


@pytest.mark.parametrize("odd", [enum.auto, Annotated[str, Field(pattern="(?=a)")]])
def test_the_parameter_that_cannot_work_is_named(odd):
    def f(fine: int, culprit: odd): ...

    with pytest.raises(ConfigError, match="'culprit' of 'f'"):
        tool(f).schema  # noqa: B018


async def test_what_a_field_says_holds():
    @tool
    def send(
        from_: Annotated[str, Field(alias="from")],
        to: str = Field(validation_alias=AliasChoices("recipient", "rcpt")),
        *,
        tries: Annotated[int, Field(default=3, title="Attempts")],
        copy: str = Field(default_factory=lambda data: data["from"]),
        deep: Annotated[int, Field(validation_alias=AliasPath("a", 0))] = 0,
        key: Base64Bytes = b"",
        named: Annotated[str, AfterValidator(lambda _, info: info.field_name)] = "",
    ):
        """Send.

        Args:
            from_: Who writes.
        """
        return [from_, to, tries, copy, deep, key.hex(), named]

    assert send.schema["required"] == ["from", "recipient"]
    assert send.schema["properties"]["from"]["description"] == "Who writes."
    assert send.schema["properties"]["tries"]["title"] == "Attempts"
    given = {"from": "a", "rcpt": "b", "deep": 1, "key": "/w==", "named": ""}
    assert (await outcome(send, **given)).value == ["a", "b", 3, "a", 1, "ff", "named"]
    assert send.validate(given).keys() == send.schema["properties"].keys()


async def test_another_keyword_cannot_stand_in_for_a_validated_one():
    def f(from_: Annotated[int, Field(alias="from")], **others):
        return from_

    assert (await outcome(f, **{"from": 1, "from_": "text"})).value == 1


Millis = Annotated[int, "In milliseconds"]


class Size(enum.Enum):
    """S fits a child."""

    S = 1
    M = 2


class Job(BaseModel):
    wait: Millis = Field(alias="waitFor")


@dataclass
class Task:
    wait: Millis


def test_the_words_in_annotations_reach_the_model():
    @tool
    def f(
        plain: Millis,
        optional: Millis | None,
        listed: list[Millis],
        aliased: TypeAliasType("Wait", Millis),
        doc: Annotated[int, Doc("Of PEP 727")],
        all: Annotated[int, Field(description="A wait."), "In milliseconds"],
        size: Annotated[Size, "Of the shirt."],
        choice: Literal["no description"],
        job: Job,
        task: Task,
    ):
        """Do.

        Args:
            plain: In milliseconds
            all: At most an hour.
        """

    assert descriptions(f.schema) == {
        **dict.fromkeys(["plain", "optional", "listed", "aliased"], "In milliseconds"),
        **dict.fromkeys(["choice", "job", "task"]),
        "doc": "Of PEP 727",
        "all": "A wait.\nIn milliseconds\nAt most an hour.",
        "size": "Of the shirt.\nS fits a child.",
    }
    assert descriptions(f.schema["properties"]["job"]) == {"waitFor": "In milliseconds"}
    assert descriptions(f.schema["properties"]["task"]) == {"wait": "In milliseconds"}


GOOGLE = "Args:\n    a (int): It.\n\n    b: That,\n        too.\n"
NUMPY = "Parameters\n----------\na : int\n    It.\nb\n    That,\n    too.\n"
REST = ":param int a: It.\n:param b: That,\n    too.\n"


@pytest.mark.parametrize(
    ("parameters", "rest"),
    [
        (GOOGLE, "Warning:\n    It deletes.\n    For good.\n\nNotes: Slow."),
        (GOOGLE, "Never call it twice."),
        (GOOGLE, "Raises:\n    KeyError: If none.\n    OSError: If locked."),
        (GOOGLE, "Attributes:\n    c: Else.\n    d: More."),
        (GOOGLE.replace("Args", "Keyword Args"), "Example:\n    >>> f(1)\n    2"),
        (NUMPY, "Warnings\n--------\nIt deletes.\n\nExamples\n--------\n>>> f(1)\n2"),
        (NUMPY, "Side effects\n------------\nIt deletes."),
        (REST, ":raises KeyError: If none.\n\n.. warning:: It deletes."),
        (REST + ":type b: int\n", "Never call it twice."),
    ],
)
def test_the_rest_of_a_docstring_stays_as_it_is_written(parameters, rest):
    def f(a: int, b: int): ...

    f.__doc__ = f"Do.\n\n{parameters}\n{rest}"
    made = tool(f)
    assert made.description == f"Do.\n\n{rest}"
    assert descriptions(made.schema) == {"a": "It.", "b": "That,\ntoo."}


@pytest.mark.parametrize(
    "doc",
    [
        "Do.\n\nArgs:\n    a: It.\n    **others: Sent as headers.",
        "Do.\n\nArgs:\n    a: It.\n    Warning: It deletes.",
        "Do.\n\nArgs:\n    a - It.",
        "Do.\n\nArgs:\n    a: It.\n  Never twice.",
        "Do.\n\nArgs:\n    a: It.\n\n    Never twice.",
        "Do.\n\nArgs:\n    a (int, in milliseconds): It.",
        "Do.\n\nArgs:\n    a: It.\n    a: Also this.",
        "Args:\n    a: It.",
        "Do.\n\nParameters\n----------\na : {1, 22}\n    It.",
        f"Do.\n\n{NUMPY}\nNever call it twice.",
    ],
)
def test_no_word_of_an_odd_section_is_lost(doc):
    def f(a: int, b: int, **others): ...

    f.__doc__ = doc
    made = tool(f)
    seen = made.description + json.dumps(made.schema)
    words = set(re.findall(r"\w+", doc)) - {"Args", "Parameters"}
    assert [word for word in words if word not in seen] == []


def test_a_callable_object_is_described_by_its_call_method():
    class Till:
        def __call__(self):
            """Open the till."""

    assert tool(Till()).description == "Open the till."


class First(BaseModel):
    version: Literal[1]


class Second(BaseModel):
    version: Literal[2]


@pytest.mark.parametrize(
    ("annotation", "sent", "value"),
    [
        (Literal[1, 2, 3], "2", 2),
        (Literal[1, 2, 3], "2.0", 2),
        (Literal[1, 2, 3], 2.0, 2),
        (Literal[1, 2] | None, " 2 ", 2),
        (Literal[1, "auto"], "1", 1),
        (Literal[1, "1"], "1", "1"),
        (Literal[1] | str, "1", "1"),
        (Literal[True], "true", True),
        (Size, "2", Size.M),
        (list[Literal[1, 2]], '["1", 2]', [1, 2]),
        (
            Annotated[First | Second, Field(discriminator="version")],
            {"version": "2"},
            Second(version=2),
        ),
    ],
)
def test_a_choice_of_number_may_be_sent_as_a_string(annotation, sent, value):
    def f(it: annotation): ...

    assert repr(tool(f).validate({"it": sent})) == repr({"it": value})


@pytest.mark.parametrize("sent", ["4", "2.5", "true", "two", "[2]"])
def test_a_string_that_is_none_of_the_choices_is_refused(sent):
    def f(it: Literal[1, 2, 3]): ...

    with pytest.raises(ToolError, match="1, 2 or 3"):
        tool(f).validate({"it": sent})


class Level(enum.Enum):
    LOW = 1


class Ratings(BaseModel):
    by_stars: dict[Literal[1, 2], int]


@pytest.mark.parametrize(
    ("annotation", "sent", "value"),
    [
        (dict[Literal[1, 2], str], {"2": "b", "1": "1"}, {2: "b", 1: "1"}),
        (dict[Literal[1, "all"], Literal[3]], {"all": 3, "1": "3"}, {"all": 3, 1: 3}),
        (dict[Level, dict[Level, int]] | None, {"1": {"1": 0}}, {Level.LOW: {Level.LOW: 0}}),
        (list[Ratings], '[{"by_stars": {"2": 7}}]', [Ratings(by_stars={2: 7})]),
    ],
)
async def test_a_choice_of_number_may_be_a_key(annotation, sent, value):
    seen = []

    def f(it: annotation):
        seen.append(it)

    await Agent(FakeProvider([call("f", it=sent), "Done."]), tools=[f]).send("Go.")
    assert seen == [value]


@pytest.mark.parametrize("sent", [{"3": 0}, {"[1]": 0}, {"1": 0, "1.0": 1}])
def test_the_keys_on_offer_are_shown_and_others_refused(sent):
    def f(it: dict[Literal[1, 2], int]): ...

    assert tool(f).schema["properties"]["it"]["propertyNames"] == {"enum": ["1", "2"]}
    with pytest.raises(ToolError, match="1 or 2"):
        tool(f).validate({"it": sent})


@pytest.mark.parametrize("annotation", [dict[tuple[int, int], str], dict[First, int], type[int]])
def test_a_parameter_that_json_cannot_fill_is_refused(annotation):
    def f(other: int, it: annotation): ...

    with pytest.raises(ConfigError, match="'it' of 'f' has a type with no JSON form"):
        Agent(FakeProvider([]), tools=[f])


def test_a_validator_can_fill_what_json_cannot():
    pair = Annotated[tuple[int, int], BeforeValidator(lambda text: tuple(text.split(",")))]
    kind = Annotated[type[int], BeforeValidator({"bool": bool}.get)]

    def f(cells: dict[pair, kind]): ...

    assert "cells" in tool(f).schema["properties"]
    seen = Shape(dict[pair, kind]).validate({"1,2": "bool"})
    assert seen == {(1, 2): bool}


class Place(typing.NamedTuple):
    longitude: float
    latitude: float


def test_the_members_of_a_named_tuple_keep_their_names():
    def f(place: Place): ...

    members = tool(f).schema["properties"]["place"]["prefixItems"]
    assert [it["title"] for it in members] == ["longitude", "latitude"]


async def test_a_class_as_a_tool_makes_its_own_defaults():
    class Order(BaseModel):
        items: list[str] = Field(default_factory=list)

    assert (await outcome(Order)).value == {"items": []}


class Batch(BaseModel):
    items: Iterable[int]


async def test_a_nested_iterable_arrives_with_its_items():
    def f(batch: Batch, rows: dict[str, list[Iterable[int]]]):
        return [list(batch.items), list(rows["a"][0])]

    assert (await outcome(f, batch={"items": [1]}, rows={"a": [[2]]})).value == [[1], [2]]
    with pytest.raises(ToolError, match="valid integer"):
        tool(f).validate({"batch": {"items": ["x"]}, "rows": {}})


def test_a_schema_grows_with_its_types_and_not_with_their_uses():
    model, value = create_model("Level0", n=int), {"n": "text"}
    for level in range(1, 15):
        model = create_model(f"Level{level}", a=(model | None, None), b=(model | None, None))
        value = {"b": value}

    def f(it: model): ...

    schema = tool(f).schema
    assert len(json.dumps(schema)) < 100_000
    assert not jsonschema.Draft202012Validator(schema).is_valid({"it": value})

import dataclasses
from collections import deque
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Generic, Literal, NamedTuple, NotRequired, TypeVar
from uuid import UUID

import pydantic
import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    HttpUrl,
    Json,
    PlainValidator,
    PrivateAttr,
    RootModel,
    WrapValidator,
    computed_field,
    field_validator,
    model_validator,
)
from pydantic_core import core_schema
from typing_extensions import TypedDict

from lite_agent import ToolError
from lite_agent.core.schema import Shape
from lite_agent.foundation.jsonform import jsonable

T = TypeVar("T")
Fee = Annotated[int, AfterValidator(lambda n: n + 5)]


class Colour(Enum):
    RED = "red"


class Order(BaseModel, strict=True, extra="forbid"):
    total: int = Field(le=100, alias="Total")
    day: date = Field(validation_alias="in", serialization_alias="out")
    type: Colour = Colour.RED
    _seen: list = PrivateAttr(default_factory=list)

    @field_validator("total")
    @classmethod
    def add_fee(cls, total):
        return total + 5

    @model_validator(mode="before")
    @classmethod
    def before(cls, data):
        return data | {"Total": data["Total"] + 1, "in": date.fromisoformat(data["in"])}

    @model_validator(mode="wrap")
    @classmethod
    def wrap(cls, data, handler):
        order = handler(data)
        order.total += 10
        return order

    @model_validator(mode="after")
    def after(self):
        self.total += 100
        return self

    def model_post_init(self, context):
        self.total += 1000

    @computed_field
    def double(self) -> int:
        return self.total * 2


@dataclasses.dataclass(slots=True)
class Line:
    price: Annotated[Fee, Field(alias="Price")]
    discount: dataclasses.InitVar[int]
    net: int = dataclasses.field(init=False, default=0)

    def __post_init__(self, discount):
        self.price += 1
        self.net = self.price - discount


@pydantic.dataclasses.dataclass(frozen=True)
class Frozen:
    price: Fee


class Tree(BaseModel, extra="allow"):
    default: Fee
    children: list["Tree"] = []

    @model_validator(mode="after")
    def grow(self):
        self.default += 1
        return self


class Box(BaseModel, Generic[T], frozen=True):
    item: T


class Row(TypedDict):
    price: Annotated[Fee, Field(alias="Price")]
    day: NotRequired[date]


class Pair(NamedTuple):
    price: Fee
    path: Path


class Cat(BaseModel):
    kind: Literal["cat"]
    price: Fee


class Dog(BaseModel):
    kind: Literal["dog"]
    price: Fee


class Small(BaseModel):
    size: int = Field(lt=10)


class Large(BaseModel):
    size: int = Field(ge=10)


class Code(str):
    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        return core_schema.no_info_after_validator_function(cls, handler(str))


ORDER = {"Total": 99, "in": "2024-02-29"}
LINE = {"Price": 1, "discount": 2}
CASES = [
    (Fee, 1),
    (Annotated[int, BeforeValidator(lambda n: n + 5)], 1),
    (Annotated[int, WrapValidator(lambda n, handler: handler(n) + 5)], 1),
    (Annotated[date, PlainValidator(lambda n: date(2000 + n, 1, 1))], 1),
    (Annotated[Fee, Field(le=6), AfterValidator(lambda n: n * 2)], 1),
    (Annotated[str, Field(max_length=1), AfterValidator(lambda text: text + "!")], "a"),
    (Order, ORDER),
    (dict[date, list[Order | None]], {"2024-01-01": [ORDER, None]}),
    (Line, LINE),
    (Box[Line], {"item": LINE}),
    (Frozen, {"price": 1}),
    (Tree, {"default": 1, "more": 2, "children": [{"default": 3}]}),
    (RootModel[list[Fee]], [1]),
    (Row, {"Price": 1}),
    (Box[Row], {"item": {"Price": 1, "day": "2024-01-01"}}),
    (Pair, [1, "a/b"]),
    (Cat | Dog, {"kind": "dog", "price": 1}),
    (Annotated[Cat | Dog, Field(discriminator="kind")], {"kind": "dog", "price": 1}),
    (Small | Large, {"size": 11}),
    (tuple[Decimal, UUID, timedelta, Colour], ["1.10", "0" * 32, "PT1S", "red"]),
    (tuple[HttpUrl, IPv4Address, Code, bytes], ["https://example.com", "192.0.2.1", "a", "b"]),
    (tuple[deque[Fee], Sequence[Fee], Iterable[Fee], frozenset[Fee]], [[1]] * 4),
    (Box[Json[list[Fee]]], {"item": "[1]"}),
    (tuple[float, str], ["Infinity", "\ud800"]),
]


@pytest.mark.parametrize(("annotation", "data"), CASES)
def test_a_validated_value_comes_back_as_it_was(annotation, data):
    shape = Shape(annotation)
    value = shape.validate(data)
    restored = shape.restore(jsonable(value))
    assert (restored, type(restored), repr(restored)) == (value, type(value), repr(value))
    assert shape.validate(data) == value


def test_a_type_of_the_users_own_is_still_made():
    assert type(Shape(Code).restore("a")) is Code


@pytest.mark.parametrize(
    ("annotation", "data", "problem"),
    [
        (Fee, "many", "valid integer"),
        (Order, {"Total": 1}, "out: Field required"),
        (Order, {"Total": 1, "out": "2024-01-01", "other": 1}, "other: Extra inputs"),
        (Line, [], "object"),
        (Cat | Dog, {"kind": "cow", "price": 1}, "'dog'"),
    ],
)
def test_data_of_another_shape_is_refused(annotation, data, problem):
    with pytest.raises(ToolError, match=problem):
        Shape(annotation).restore(data)

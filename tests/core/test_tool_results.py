"""What a tool returns arrives whole, or the call says that it cannot."""

import io
import json
import sqlite3
from collections import deque
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
from pydantic import BaseModel, ConfigDict

from lite_agent import ConfigError, ToolContext, tool
from lite_agent.core import Document, Image, Text, ToolCall
from lite_agent.testing import call
from tests.components import missing
from tests.support import results, scripted

PNG = Image.from_bytes(b"\x89PNG", "image/png")
LINKED = Image("https://example.com/a.png")
PDF = Document.from_bytes(b"%PDF", "application/pdf", "a.pdf")


@dataclass
class Box:
    held: Any


class Model(BaseModel):
    held: Any


class Typed(BaseModel):
    held: Image


class Blob(BaseModel):
    held: bytes


def library(name):
    try:
        return __import__(name)
    except ImportError:
        missing(f"the package {name}")


def written(value):
    return ToolCall("1", "f").result(value)


async def returned(value):
    result = await scripted(call("f"), "ok", tools=[tool(lambda: value, name="f")]).send("Go")
    return results(result.messages)[0]


async def test_an_image_in_a_result_is_beside_the_text():
    result = await returned({"title": "Sales", "picture": PNG})
    assert result.value == {"title": "Sales", "picture": "[attachment 1: image]"}
    assert result.content[1:] == (PNG,)


@pytest.mark.parametrize("image", [PNG, LINKED])
@pytest.mark.parametrize(
    "holder",
    [
        Box,
        lambda it: Model(held=it),
        lambda it: Typed(held=it),
        lambda it: SimpleNamespace(held=it),
        lambda it: [[{"a": (it,)}]],
        lambda it: deque([{"a": it}]),
        lambda it: ({"page": page} for page in [it]),
        lambda it: {"inner": written(it)},
        lambda it: [Text("See"), {"a": it}],
    ],
)
def test_an_image_is_found_in_whatever_holds_it(holder, image):
    result = written(holder(image))
    assert result.content[-1] == image
    assert "[attachment 1: image]" in result.text and image.url not in result.text


def test_attachments_are_numbered_in_order_and_sent_once():
    result = written({"a": PDF, "b": PNG, "c": PDF})
    notes = ["[attachment 1: a.pdf]", "[attachment 2: image]", "[attachment 1: a.pdf]"]
    assert (list(result.value.values()), result.content[1:]) == (notes, (PDF, PNG))


def test_data_that_only_looks_like_an_image_stays_data():
    data = {"hit": {"url": "https://example.com/b.png", "name": None, "type": "image"}}
    assert written(data).content == (Text(json.dumps(data)),)


async def test_a_table_and_an_array_keep_every_value():
    pd, np, pl = library("pandas"), library("numpy"), library("polars")
    rows = [{"n": n, "note": f"{n} " * 60} for n in range(100)]
    assert (await returned(pd.DataFrame(rows))).value == rows
    assert (await returned(np.arange(2000))).value == list(range(2000))
    assert written(pl.DataFrame(rows)).value == rows
    assert written(pl.Series(range(2000))).value == list(range(2000))
    assert written(Model(held=Box(pd.DataFrame(rows)))).value == {"held": {"held": rows}}

    class Scores(BaseModel):
        model_config = ConfigDict(arbitrary_types_allowed=True)
        all: np.ndarray

    assert written(Scores(all=np.arange(2000))).value == {"all": list(range(2000))}


def test_a_table_keeps_its_labels_and_its_gaps():
    pd = library("pandas")
    sales = pd.DataFrame({"city": ["Oslo", "Rome", "Oslo"], "n": [1, 2, 3]})
    at = "2026-01-02T03:04:05.000000006"
    gaps = pd.DataFrame({"at": pd.to_datetime([at, None]), "n": pd.array([1, None])})
    for table, expected in [
        (sales.groupby("city").sum(), [{"city": "Oslo", "n": 4}, {"city": "Rome", "n": 2}]),
        (sales[sales.n == 2], [{"index": 1, "city": "Rome", "n": 2}]),
        (sales.groupby("city").n.sum(), {"Oslo": 4, "Rome": 2}),
        (sales.set_index("city").n, [["Oslo", 1], ["Rome", 2], ["Oslo", 3]]),
        (sales.n, [1, 2, 3]),
        (sales.columns, ["city", "n"]),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {"columns": ["a", "a"], "data": [[1, 2]]}),
        (gaps, [{"at": at, "n": 1}, {"at": "NaT", "n": None}]),
        (gaps.n, [1, None]),
    ]:
        assert written(table).value == expected


def test_numpy_values_keep_their_meaning():
    np = library("numpy")
    for value, expected in [
        (
            [np.int64(3), np.bool_(True), np.float32(0.5), np.float64("inf")],
            [3, True, 0.5, "Infinity"],
        ),
        ({np.int64(1): np.str_("a")}, {"1": "a"}),
        (np.array(["2026-01-02"], "datetime64[ns]"), ["2026-01-02T00:00:00.000000000"]),
        (np.array([(1, 2.5)], [("n", int), ("x", float)]), {"n": [1], "x": [2.5]}),
        (np.ma.array([1, 2], mask=[False, True]), [1, None]),
    ]:
        assert written(value).value == expected
    with pytest.raises(ValueError, match="Opaque has no JSON form"):
        written(Opaque(np.arange(2000)))


def test_a_row_of_a_database_keeps_the_names_of_its_columns():
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        assert written(db.execute("select 1 as n")).value == [{"n": 1}]
        assert written(db.execute("select 1 as n, 2 as n")).value == [[["n", 1], ["n", 2]]]


class Opaque:
    def __init__(self, held):
        self.held = held

    def __repr__(self):
        return f"Opaque({self.held!r})"


class Money:
    def __str__(self):
        return "5 EUR..."


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({1: "number", "1": "text"}, [[1, "number"], ["1", "text"]]),
        (Box({1: "number", "1": "text"}), {"held": [[1, "number"], ["1", "text"]]}),
        ({"b": 1, "a": 2}.keys(), ["b", "a"]),
        ({"b": 1, "a": 2}.values(), [1, 2]),
        ([Money(), Opaque(1), Fraction(1, 3)], ["5 EUR...", "Opaque(1)", "1/3"]),
        (b"/w==", "/w=="),
    ],
)
def test_other_values_are_written_whole(value, expected):
    assert written(value).value == expected


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (b"\xff", "not UTF-8"),
        ({"rows": [Box(bytearray(b"\xff"))]}, "not UTF-8"),
        ({b"\xff": 1}, "not UTF-8"),
        (Blob(held=b"\xff"), "Blob has no JSON form"),
        (object(), "object has no JSON form"),
        (Model(held=object()), "object has no JSON form"),
        (Opaque(io.BytesIO()), "Opaque has no JSON form"),
    ],
    ids=lambda it: type(it).__name__,
)
async def test_what_cannot_be_written_whole_is_an_error_result(value, cause):
    result = await returned(value)
    assert result.is_error and "The tool ran" in result.text and cause in result.text


async def test_bytes_in_a_nested_call_arrive_unchanged_or_are_refused():
    got = []

    @tool
    def store(data: bytes):
        got.append(data)

    async def outer(ctx: ToolContext):
        for data in (b"/w==", "thé\0".encode(), b"\xff"):
            await ctx.call(store, {"data": data})

    result = await scripted(call("outer"), "ok", tools=[outer]).send("Go")
    assert got == [b"/w==", "thé\0".encode()]
    assert "not UTF-8" in results(result.messages)[0].text


@pytest.mark.parametrize("kind", [Image, Document])
@pytest.mark.parametrize("given", [b"\x89PNG", Path("a.png")])
def test_media_from_bytes_or_a_path_names_the_right_constructor(kind, given):
    with pytest.raises(ConfigError, match=f"{kind.__name__}.from_bytes"):
        kind(given)

"""`ModelSettings.response_schema` on the wire."""

import json

import jsonschema
import pytest
from pydantic import BaseModel, TypeAdapter

from lite_agent import ModelRequest, ModelSettings, Text, UserMessage
from lite_agent.codecs import JSONCodec
from lite_agent.core import History
from lite_agent.strategies.providers.wire import anthropic_request, chat_request, responses_request
from lite_agent.strategies.providers.wire.encoding import Target
from lite_agent.testing import call
from tests.codecs.scripts import TOOLS, written

OPEN = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
CLOSED = OPEN | {"additionalProperties": False}


def request(**settings):
    messages = History([UserMessage.of("Hi")])
    return ModelRequest(messages=messages, tools=TOOLS, settings=ModelSettings(**settings))


def body(wire, request, host="api.openai.com"):
    return json.loads(wire.encode(request, Target("m", host, "origin"), 0).data)


@pytest.mark.parametrize(("schema", "strict"), [(OPEN, False), (CLOSED, True)])
def test_each_wire_format_has_its_field(schema, strict):
    asked = request(response_schema=schema, reasoning_effort="low")
    named, kind = {"name": "reply", "schema": schema, "strict": strict}, {"type": "json_schema"}
    assert body(chat_request, asked)["response_format"] == kind | {"json_schema": named}
    assert body(responses_request, asked)["text"] == {"format": kind | named}
    expected = {"effort": "low", "format": kind | {"schema": CLOSED}}
    assert body(anthropic_request, asked)["output_config"] == expected


@pytest.mark.parametrize("wire", [anthropic_request, chat_request, responses_request])
def test_nothing_is_sent_without_a_schema(wire):
    assert not body(wire, request()).keys() & {"response_format", "text", "output_config"}


def test_a_choice_at_the_root_becomes_one_object_for_the_vendors_alone():
    codec = JSONCodec(constrain=True)
    asked = codec.encode(request())
    local = body(chat_request, asked, "localhost")["response_format"]["json_schema"]["schema"]
    assert local == asked.settings.response_schema
    for schema in (
        body(chat_request, asked)["response_format"]["json_schema"]["schema"],
        body(anthropic_request, asked)["output_config"]["format"]["schema"],
    ):
        assert (schema["type"], "anyOf" in schema) == ("object", False)
        check = jsonschema.Draft202012Validator(schema).is_valid
        replies = [Text("Hi"), call("add", a=1, b=2), call("add", a=1)]
        assert [check(json.loads(written(codec, it))) for it in replies] == [True, True, False]


def sent(wire, schema, host="api.openai.com"):
    data = body(wire, request(response_schema=schema), host)
    shape = data.get("text") or data.get("output_config")
    return (shape["format"] if shape else data["response_format"]["json_schema"])["schema"]


@pytest.mark.parametrize("wire", [anthropic_request, chat_request, responses_request])
def test_tuples_and_older_drafts_are_respelled_for_the_vendors(wire):
    number = {"type": "number"}
    pair = {"type": "array", "items": [number, number], "additionalItems": False}
    schema = {"type": "object", "properties": {"pair": pair | {"required": True}}}
    got = sent(wire, schema)
    assert (got["properties"]["pair"]["items"], got["required"]) == (number, ["pair"])


def test_a_local_server_can_enforce_a_tuple_and_fill_an_untyped_list():
    class Reply(BaseModel):
        pair: tuple[int, str]
        tags: list

    got = sent(chat_request, Reply.model_json_schema(), "localhost")["properties"]
    assert "items" not in got["pair"]
    assert got["tags"]["items"] == {"description": "Any JSON value."}


@pytest.mark.parametrize("wire", [anthropic_request, chat_request])
def test_a_union_of_models_becomes_one_object(wire):
    class Cat(BaseModel):
        lives: int

    class Dog(BaseModel):
        tricks: str

    got = sent(wire, TypeAdapter(Cat | Dog).json_schema())
    assert (got["type"], list(got["properties"])) == ("object", ["lives", "tricks"])
    assert "anyOf" not in got

"""What a model gets for each block of a result, well-formed or not."""

import json
from base64 import b64encode, urlsafe_b64encode

import pytest

from lite_agent import Document, Image
from lite_agent.core import Text
from lite_agent.testing import call
from tests.integrations.mcp.support import observe, scripted

PNG = b"\x89PNG\r\n\x1a\n\xff\xfe\xfb\xff\xff"
WEBP = b"RIFF\0\0\0\0WEBPVP8 "
PDF = b"%PDF-1.7"
PICTURE = Image.from_bytes(PNG, "image/png")
ENCODED = b64encode(PNG).decode()


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module", params=["2025-06-18", "2026-07-28"])
async def server(tmp_path_factory, request):
    async with scripted(tmp_path_factory.mktemp("server"), version=request.param) as server:
        yield server


def reply(**fields):
    return call("s__say", raw='{"jsonrpc": "2.0", "id": ID, ' + json.dumps(fields)[1:])


def image(data, label="image/png"):
    encoded = data if isinstance(data, str) else b64encode(data).decode()
    return {"type": "image", "mimeType": label, "data": encoded}


def resource(**fields):
    return {"type": "resource", "resource": fields}


def blob(label, data):
    return resource(uri="x://a/b", mimeType=label, blob=b64encode(data).decode())


async def between_texts(server, block):
    blocks = [{"type": "text", "text": "Before."}, block, {"type": "text", "text": "After."}]
    (result,), heard = await observe(server, reply(result={"content": blocks}))
    before, part, after = result.content
    assert (before, after, result.is_error) == (Text("Before."), Text("After."), False)
    return part, heard


@pytest.mark.parametrize(
    ("block", "part"),
    [
        (image(PNG, "image/jpeg"), PICTURE),
        (image(PNG, None), PICTURE),
        (image(WEBP), Image.from_bytes(WEBP, "image/webp")),
        (image(f"data:image/gif;base64,{ENCODED}"), PICTURE),
        (image(f"{ENCODED[:5]}\r\n{ENCODED[5:]}"), PICTURE),
        (image(urlsafe_b64encode(PNG).decode().rstrip("=")), PICTURE),
        (image(b"<svg/>", "image/svg+xml"), Text("[image/svg+xml]\n<svg/>")),
        ({"type": "image", "source": {"type": "base64", "data": ENCODED}}, PICTURE),
        (blob("application/octet-stream", PNG), PICTURE),
        (blob(None, PDF), Document.from_bytes(PDF, "application/pdf", "b")),
        (blob("application/yaml", b"\xef\xbb\xbfa: 1"), Text("[x://a/b]\na: 1")),
        (blob("text/csv; charset=latin-1", b"caf\xe9"), Text("[x://a/b]\ncafé")),
        (blob("application/pdf", b"Not found"), Text("[x://a/b]\nNot found")),
        (resource(uri="x://b", text="hi"), Text("[x://b]\nhi")),
        ({"type": "resource_link", "name": "b", "uri": "x://b"}, Text("[A link to b: x://b]")),
        ({"type": "text", "text": "hi", "annotations": {"priority": 7}}, Text("hi")),
    ],
)
async def test_a_block_becomes_what_its_bytes_are(server, block, part):
    assert await between_texts(server, block) == (part, [])


@pytest.mark.parametrize(
    ("block", "text"),
    [
        (resource(text="hi"), "hi"),
        (resource(uri="x://b"), '{"type": "resource", "resource": {"uri": "x://b"}}'),
        ({"type": "json", "json": [1]}, '{"type": "json", "json": [1]}'),
        ({"type": "text", "text": {"a": 1}}, '{"type": "text", "text": {"a": 1}}'),
        ("hi", "hi"),
        (None, "null"),
        (image("?"), "[Left out: image/png, which is not valid base64.]"),
        (image(b"BM\0\0"), "[Left out: 4 bytes of image/png.]"),
        (image("https://example.org/a"), "[A link to image/png: https://example.org/a]"),
        (image(b"hi", "audio/wav") | {"type": "audio"}, "[Left out: 2 bytes of audio/wav.]"),
        (blob("text/plain", b"caf\xe9"), "[Left out: 4 bytes of text/plain at x://a/b.]"),
    ],
)
async def test_an_odd_block_is_named_and_spoils_no_other(server, block, text):
    part, (diagnostic,) = await between_texts(server, block)
    assert part == Text(text)
    assert diagnostic.code == "mcp_odd_result"
    assert "s__say" in diagnostic.message and "Block 2" in diagnostic.message


@pytest.mark.parametrize(
    ("result", "value"),
    [
        ({"structuredContent": {"a": 1}}, {"a": 1}),
        ({"content": None, "structuredContent": [1, 2], "_meta": 3}, [1, 2]),
        ({"toolResult": 5}, {"toolResult": 5}),
    ],
)
async def test_a_result_without_content_keeps_its_data(server, result, value):
    (got,), _ = await observe(server, reply(result=result))
    assert (got.value, got.is_error) == (value, False)


async def test_a_number_keeps_its_key_though_the_text_repeats_it(server):
    result = {"content": [{"type": "text", "text": "1"}], "structuredContent": {"failed": 1}}
    (got,), _ = await observe(server, reply(result=result))
    assert got.text == '1\n{"failed": 1}'


async def test_an_error_keeps_its_details(server):
    error = {"code": -32602, "message": "Bad.", "data": {"field": "city"}}
    (refused, odd), _ = await observe(server, reply(error=error), reply(result={"content": "Hi"}))
    assert refused.is_error and '{"field": "city"}' in refused.text
    assert odd.is_error and '"Hi"' in odd.text

"""Images are fitted to the vendor's limits in the request, and stay whole in the conversation."""

import json
import random
import re
from base64 import b64decode
from io import BytesIO
from itertools import pairwise

import pytest
from PIL import Image as Pillow

from lite_agent import Agent, Image
from lite_agent.core import History, UserMessage
from lite_agent.strategies.providers.wire import images
from lite_agent.strategies.providers.wire.encoding import Target
from lite_agent.testing import call
from tests.strategies.providers.exchange import ANTHROPIC, CHAT, ask, request, serving
from tests.support import of_type, watch


def saved(picture, format="PNG", label=None, **options):
    data = BytesIO()
    picture.save(data, format, **options)
    return Image.from_bytes(data.getvalue(), label or f"image/{format.lower()}")


def plain(width, height=8, mode="RGB", **options):
    return saved(Pillow.new(mode, (width, height)), **options)


def opened(content):
    return Pillow.open(BytesIO(b64decode(content)))


def fit(*parts, model="claude-haiku-4-5", host="example.test"):
    history = History([UserMessage((part,)) for part in parts])
    messages, told = images.fit_images(history, Target(model, host, ""), anthropic=False)
    return [part for message in messages for part in message.parts], told


async def test_a_large_result_is_scaled_once_and_the_log_keeps_it(monkeypatch):
    def chart() -> Image:
        return wide

    wide, fits, real = plain(9000, 90), [], images.fitted
    monkeypatch.setattr(images, "fitted", lambda *it: fits.append(it) or real(*it))
    async with serving(ANTHROPIC, call("chart"), call("chart"), "Up.") as (provider, server):
        result, events = await watch(Agent(provider, tools=[chart]), "Sales?")
    image, note = server.requests[-1].body["messages"][2]["content"][0]["content"]
    assert opened(image["source"]["data"]).size == (2576, 26)
    assert "from 9000x90 to 2576x26" in note["text"]
    assert result.messages[2].parts[0].content == (wide,)
    assert [it.message for it in of_type(events, "diagnostic")] == [
        "A large image is scaled down for model."
    ]
    assert len(fits) == 2


@pytest.mark.parametrize(("format", "width"), [(ANTHROPIC, 8000), (CHAT, 9000)])
async def test_an_image_within_the_limits_is_sent_as_it_is(format, width):
    image = plain(width)
    async with serving(format, "Hi") as (provider, server):
        assert (await ask(provider, request(UserMessage((image,))))).adjustments == ()
    assert image.inline[1] in json.dumps(server.requests[0].body)


@pytest.mark.parametrize(("count", "width"), [(20, 2001), (21, 2000)])
def test_many_images_must_each_be_smaller(count, width):
    parts, _ = fit(plain(2001), *[plain(8)] * (count - 1))
    assert opened(parts[0].inline[1]).width == width
    assert sum(isinstance(part, Image) for part in parts) == count


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_a_heavy_image_is_made_lighter(mode):
    noise = random.Random(0).randbytes(1150 * 1150 * len(mode))
    heavy = saved(Pillow.frombytes(mode, (1150, 1150), noise), compress_level=0)
    assert len(heavy.url) > 5 * 2**20 >= len(fit(heavy)[0][0].url)


@pytest.mark.parametrize(
    ("image", "kind"),
    [
        (plain(8, label="image/jpeg"), "png"),
        (plain(8, format="JPEG", label="application/octet-stream"), "jpeg"),
        (plain(8, format="BMP"), "png"),
        (plain(8, mode="CMYK", format="TIFF"), "png"),
        (plain(9000, 1, mode="P", format="GIF"), "png"),
    ],
)
def test_the_type_is_a_common_one_and_that_of_the_bytes(image, kind):
    label, content = fit(image)[0][0].inline
    assert (label, opened(content).format) == (f"image/{kind}", kind.upper())


def test_a_scaled_photo_stays_upright_and_a_scan_keeps_its_greys():
    turned = Pillow.Exif()
    turned[0x0112] = 6
    photo = opened(fit(plain(9000, 90, format="JPEG", exif=turned))[0][0].inline[1])
    assert (photo.format, photo.size) == ("JPEG", (26, 2576))
    scan = saved(Pillow.new("I;16", (8, 8), 0x8000), "TIFF")
    assert opened(fit(scan)[0][0].inline[1]).getpixel((0, 0)) == (128, 128, 128)


@pytest.mark.parametrize(
    "image",
    [
        Image.from_bytes(b"<svg/>", "image/svg+xml"),
        Image.from_bytes(b64decode(plain(9000, 90).inline[1])[:60], "image/png"),
        plain(14_000, 14_000, mode="1"),
    ],
    ids=["svg", "cut", "bomb"],
)
def test_a_note_stands_for_what_cannot_be_made_to_fit(image):
    (note,), (told,) = fit(image)
    assert "left out" in note.text
    assert "left out" in told


@pytest.mark.parametrize(
    ("target", "image", "most"),
    [
        ({}, Image("https://example.test/a.png"), 100),
        ({}, Image.from_bytes(bytes(3_000_000), "image/png"), 6),
        ({"model": "m", "host": "api.groq.com"}, plain(8), 5),
    ],
    ids=["number", "bytes", "groq"],
)
def test_the_oldest_of_too_many_images_are_left_out(target, image, most):
    assert fit(*[image] * most, **target) == ([image] * most, ())
    parts, told = fit(*[image] * (most + 1), **target)
    assert re.fullmatch("t+i+", "".join(part.type[0] for part in parts))
    assert most // 2 < parts.count(image) <= most
    assert "oldest" in told[0]


def test_most_requests_still_extend_the_one_before():
    sent = [fit(*[Image("https://example.test/a.png")] * count)[0] for count in range(101, 151)]
    assert sum(later[:-1] != earlier for earlier, later in pairwise(sent)) == 1

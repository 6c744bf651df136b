"""What a file's bytes are: an image, other binary data, or text in some encoding."""

from __future__ import annotations

import codecs
import re
from io import BufferedReader, TextIOWrapper

from lite_agent.sdk.files.errors import FileError
from lite_agent.strategies.text import decode, encoding_of

HEAD = 8192
"""How many bytes decide."""

_IMAGE = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a(?=.*\0))"
    rb"|(?P<webp>RIFF....WEBP)",
    re.DOTALL,
)
_UNDECODED_LINE = re.compile("^.*[\udc80-\udcff].*", re.MULTILINE)


def image_type(head: bytes) -> str | None:
    """The media type, if this begins an image of a kind that models take."""
    found = _IMAGE.match(head)
    return found and f"image/{found.lastgroup}"


def is_binary(head: bytes) -> bool:
    """Whether this begins a file that is not text. Wide encodings have NULs, but also a BOM."""
    return (b"\0" in head[:HEAD] or head.startswith(b"%PDF-")) and not encoding_of(head[:HEAD]).bom


def codec_named(name: str) -> str:
    """The codec for an encoding that a model has named. It writes no BOM of its own."""
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise FileError(f"{name!r} is not an encoding. Try one such as 'cp1251'.") from None
    codec = codecs.lookup(name).name.removesuffix("-sig")
    return f"{codec}-le" if codec in ("utf-16", "utf-32") else codec


def as_text(file: BufferedReader, codec: str | None = None) -> TextIOWrapper:
    """The text after the BOM, with LF for every line end. Pass it on to `decode_remaining`."""
    file.seek(0)
    encoding = encoding_of(file.read(4), codec or "utf-8")
    file.seek(len(encoding.bom))
    errors = "replace" if codec or encoding.bom else "surrogateescape"
    return TextIOWrapper(file, encoding.codec, errors)


def decode_remaining(text: str) -> str:
    """Decode each line that UTF-8 did not fit. A file of any size is so read a line at a time."""
    if text.isascii():
        return text
    return _UNDECODED_LINE.sub(lambda it: decode(it[0].encode(errors="surrogateescape")), text)

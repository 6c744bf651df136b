"""What a file's bytes are: an image, other binary data, or text in some encoding."""

from __future__ import annotations

import codecs
import re

from lite_agent.sdk.files.errors import FileError

HEAD = 8192
"""How many bytes decide."""

_MARKS = {  # UTF-32's come first, as one of them begins with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_IMAGE = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a(?=.*\0))"
    rb"|(?P<webp>RIFF....WEBP)",
    re.DOTALL,
)
_STRAY = re.compile("[\udc80-\udcff]")
# Windows-1252, with Latin-1 for the five bytes that it leaves out.
_WESTERN = {
    0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 256)
}
_FROM_WESTERN = {ord(letter): stray for stray, letter in _WESTERN.items()}


def image_type(head: bytes) -> str | None:
    """The media type, if this begins an image of a kind that models take."""
    found = _IMAGE.match(head)
    return found and f"image/{found.lastgroup}"


def detect(head: bytes, given: str | None = None) -> tuple[str, bytes] | None:
    """The codec and the byte order mark; None for binary data. A mark outranks what is given."""
    for mark, codec in _MARKS.items():
        if head.startswith(mark):
            return codec, mark
    if given:
        try:
            "a".encode(given)
        except (LookupError, ValueError):
            raise FileError(f"{given!r} is not an encoding. Try one such as 'cp1251'.") from None
        codec = codecs.lookup(given).name.removesuffix("-sig")
        return f"{codec}-le" if codec in ("utf-16", "utf-32") else codec, b""
    return None if b"\0" in head[:HEAD] or head.startswith(b"%PDF-") else ("utf-8", b"")


def legible(text: str) -> str:
    """Show each byte that `surrogateescape` kept as the one Western letter that it may be."""
    return text if text.isascii() or not _STRAY.search(text) else text.translate(_WESTERN)


def is_western(text: str) -> bool:
    """Whether most of what is not ASCII in this text was not UTF-8 either."""
    strays = len(text) - len(text.encode("utf-8", "ignore").decode())
    return 2 * strays > len(text) - len(text.encode("ascii", "ignore"))


def as_western(text: str) -> str:
    """The reverse of `legible`. Raises `UnicodeEncodeError` for a letter that has no byte."""
    escaped = text.translate(_FROM_WESTERN)
    escaped.encode("ascii", "surrogateescape")
    return escaped

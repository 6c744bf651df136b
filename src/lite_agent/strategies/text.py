"""Turning the bytes of a user's file into text. Beautiful Soup says which encoding they are in."""

from __future__ import annotations

import codecs
from dataclasses import dataclass

# Latin-1 fits any bytes, so the library never comes to its statistical guesses.
_USUAL = ["utf-8", "windows-1252", "iso-8859-1"]
_PADDING = b"    "  # the library overlooks a BOM that nothing follows, and warns of empty text


@dataclass(frozen=True, slots=True)
class Encoding:
    """How a text is stored: the name of Python's codec, and the byte order mark, if it has one."""

    codec: str
    bom: bytes


def encoding_of(data: bytes, codec: str | None = None) -> Encoding:
    """What a BOM says, or else `codec`, or else the first of UTF-8 and Windows-1252 that fits."""
    from bs4.dammit import UnicodeDammit  # slow to import

    padded = data + _PADDING
    found = UnicodeDammit(padded, user_encodings=_USUAL)
    name = found.detector.sniffed_encoding or codec or found.original_encoding
    return Encoding(codecs.lookup(str(name)).name, data[: len(padded) - len(found.markup)])


def decode(data: bytes, codec: str | None = None, errors: str = "replace") -> str:
    """The text, read as `encoding_of` says, without its BOM."""
    encoding = encoding_of(data, codec)
    return data.removeprefix(encoding.bom).decode(encoding.codec, errors)


def decode_exactly(data: bytes) -> str:
    """UTF-8, or what a BOM says, with LF for every line end. For files where a guess could harm.

    Anything else raises a `ValueError` whose message can follow the file's name.
    """
    try:
        text = decode(data, "utf-8", "strict")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding).count("\n") + 1
        raise ValueError(
            f"line {line} is not {error.encoding.upper()} text; save it as UTF-8"
        ) from error
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")

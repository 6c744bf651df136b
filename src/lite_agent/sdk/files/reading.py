"""Reading a page of a file of any size."""

from __future__ import annotations

import os
from io import BufferedReader, TextIOWrapper

from anyio.from_thread import check_cancelled

from lite_agent.core import Image
from lite_agent.sdk.files.encoding import (
    HEAD,
    as_text,
    codec_named,
    decode_remaining,
    image_type,
    is_binary,
)
from lite_agent.sdk.files.errors import FileError
from lite_agent.sdk.files.results import Page, Position

PAGE_LINES = 2000
PAGE_CHARACTERS = 50_000
MAX_IMAGE = 3_750_000  # 5 MB as base64
_SKIP = 1 << 18


def read(
    file: BufferedReader, name: str, start: Position, limit: int, encoding: str | None
) -> Page | Image:
    """An image, or up to `limit` lines. Only a line that overfills a page alone is cut."""
    head, size = file.read(HEAD), os.fstat(file.fileno()).st_size
    if media_type := image_type(head):
        if size > MAX_IMAGE:
            raise FileError(f"The image {name!r} has {size:,} bytes; the limit is {MAX_IMAGE:,}.")
        return Image.from_bytes(head + file.read(MAX_IMAGE), media_type, os.path.basename(name))
    if not encoding and is_binary(head):
        raise FileError(f"{name!r} is a binary file of {size:,} bytes, not text.")
    with as_text(file, codec_named(encoding) if encoding else None) as source:
        window = _window(source, name, start)
    page = window[:PAGE_CHARACTERS]
    lines = page.split("\n", min(limit, PAGE_CHARACTERS))
    if len(lines) > 1 and (len(lines) > limit or len(window) > len(page)):
        page = page[: len(page) - len(lines[-1])]
    following = None
    if len(lines) > 1 and len(window) > len(page):
        following = Position(start.line + len(lines) - 1)
    elif len(window) > len(page):
        following = Position(start.line, start.column + len(page))
    text = decode_remaining(page)
    return Page(text, start, following, guessed=text != page)


def _window(source: TextIOWrapper, name: str, start: Position) -> str:
    """The text from a position on: more than a page of it, if there is that much."""
    text, line, unended = "", 1, False
    while line < start.line and (block := source.read(_SKIP)):
        check_cancelled()
        ends, unended = block.count("\n"), not block.endswith("\n")
        if line + ends >= start.line:
            text = block.split("\n", start.line - line)[-1]
        line += ends
    text += source.read(PAGE_CHARACTERS + 1)
    if not text and start.line > 1:
        raise FileError(f"{name!r} ends at line {line - 1 + unended}, before line {start.line}.")
    skip = start.column - 1
    while skip:
        check_cancelled()
        passed, text = text[:skip], text[skip:] + source.read(min(skip, _SKIP))
        if not passed or "\n" in passed:
            raise FileError(f"Line {start.line} of {name!r} ends before column {start.column}.")
        skip -= len(passed)
    return text + source.read(PAGE_CHARACTERS + 1)

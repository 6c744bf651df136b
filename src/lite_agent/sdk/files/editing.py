"""Replacing a file's text, or one passage of it, in the encoding and line ends that it has."""

from __future__ import annotations

import re
from difflib import SequenceMatcher
from itertools import islice

from lite_agent.sdk.files.encoding import HEAD, codec_named, is_binary
from lite_agent.sdk.files.errors import FileError
from lite_agent.strategies.text import Encoding, encoding_of

MAX_SIZE = 16 << 20
_MAX_ALIGNED = 500  # lines; aligning is quadratic
_LINE_END = re.compile(r"\r\n|\r|\n")


def edited(data: bytes, name: str, old: str, new: str, encoding: str | None) -> tuple[bytes, int]:
    """The content with `new` for the one `old`, and that line's number. Line ends all match."""
    if not encoding and is_binary(data):
        raise FileError(f"{name!r} is a binary file, not text.")
    found = encoding_of(data, codec_named(encoding) if encoding else None)
    codec, mark = found.codec, found.bom
    errors = "surrogatepass" if codec.startswith(("utf-16", "utf-32")) else "surrogateescape"
    try:
        raw = data[len(mark) :].decode(codec, errors)
        if mark + raw.encode(codec, errors) != data:
            raise UnicodeError
    except UnicodeError:
        raise FileError(f"{name!r} is not clean {codec}, so an edit would damage it.") from None
    old, new = _unified(old), _unified(new)
    if old == new:
        raise FileError("old_text and new_text are the same. An edit cannot change line ends.")
    if not encoding and _is_mixed(data, found) and not (old + new).isascii():
        raise FileError(
            f"{name!r} is partly UTF-8 and partly not. Give the encoding of this passage, such "
            "as 'utf-8' or 'cp1252'."
        )
    text = _unified(raw)
    at = _only(text, old, name)
    start = _advance(raw, 0, at)
    stop = _advance(raw, start, len(old))
    try:
        new.encode(codec)  # strictly, or half a surrogate pair would be written as a byte
        passage = _passage(raw, start, stop, new)
        content = mark + (raw[:start] + passage + raw[stop:]).encode(codec, errors)
    except UnicodeEncodeError as error:
        raise FileError(
            f"{name!r} is in {codec}, which has no "
            f"{error.object[error.start]!r}. Nothing was changed."
        ) from None
    return content, text.count("\n", 0, at) + 1


def rewritten(data: bytes, name: str, new: str, encoding: str | None) -> bytes:
    """`new`, in the form of the file that begins with `data`."""
    way_out = (
        "Nothing was changed. Read it with its true encoding first; or, to make it UTF-8, delete "
        "it and write it anew."
    )
    if not encoding and is_binary(data):
        if b"\n\0" in data[:HEAD] or data.count(0, 0, HEAD) > len(data[:HEAD]) // 4:
            raise FileError(f"{name!r} is binary, or UTF-16 without a BOM. {way_out}")
        return new.encode()
    if len(data) == MAX_SIZE:  # it may end inside a character
        data = data[: data.rfind(b"\n") + 1] or data
    found = encoding_of(data, codec_named(encoding) if encoding else None)
    if not encoding and _is_mixed(data, found) and not new.isascii():
        raise FileError(f"{name!r} is partly UTF-8 and partly not. {way_out}")
    raw = data.removeprefix(found.bom).decode(found.codec, "replace")
    if "\r" in raw:
        new = _passage(raw, 0, len(raw), new.replace("\r\n", "\n"))
    try:
        return found.bom + (new.removeprefix("\ufeff") if found.bom else new).encode(found.codec)
    except UnicodeEncodeError as error:
        missing = error.object[error.start]
        raise FileError(
            f"{name!r} is in {found.codec}, which has no {missing!r}. {way_out}"
        ) from None


def _is_mixed(data: bytes, found: Encoding) -> bool:
    return not (found.bom or found.codec == "utf-8" or data.decode(errors="ignore").isascii())


def _unified(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _only(text: str, old: str, name: str) -> int:
    if not old and text:
        raise FileError("old_text is empty. Give the text to replace.")
    places = [text.find(old)]
    if places[0] < 0:
        raise FileError(f"old_text is not in {name!r}. Copy it exactly, with its indentation.")
    while len(places) < 6 and (at := text.find(old, places[-1] + 1)) >= 0:
        places.append(at)
    if len(places) > 1:
        lines = ", ".join(str(text.count("\n", 0, it) + 1) for it in islice(places, 5))
        raise FileError(
            f"old_text is in {name!r} more than once: at lines {lines}"
            f"{' and more' if len(places) > 5 else ''}. Add text around it to make it unique."
        )
    return places[0]


def _advance(raw: str, at: int, count: int) -> int:
    """The offset that is `count` characters on, where a CRLF counts as one."""
    while count:
        stop = at + count
        stop += raw.startswith("\r\n", stop - 1)
        count -= stop - at - raw.count("\r\n", at, stop)
        at = stop
    return at


def _passage(raw: str, start: int, stop: int, new: str) -> str:
    """The new text, in which each line ends as the line that it replaces did."""
    old = raw[start:stop]
    nearest = _LINE_END.search(raw, stop) or _LINE_END.search(raw)
    ends = [*_LINE_END.findall(old), nearest[0] if nearest else "\n"]
    olds, news = _LINE_END.split(old), new.split("\n")
    sources = list(range(len(news)))  # for each new line, the old one that it stands for
    if len(set(ends)) > 1 and len(olds) + len(news) <= _MAX_ALIGNED:
        for _, first, last, new_first, new_last in SequenceMatcher(None, olds, news).get_opcodes():
            for index in range(new_first, new_last):
                sources[index] = max(0, min(first + index - new_first, last - 1))
    ended = (line + ends[min(sources[at], len(ends) - 1)] for at, line in enumerate(news[:-1]))
    return "".join(ended) + news[-1]

"""Markdown files that open with YAML between two `---` lines.

Every scalar stays the text that was written, so `name: no` and `model: 4.10` mean what they say.
No tag is acted on. An alias shares its anchor's value and is never expanded.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias
from unicodedata import normalize

from lite_agent.core import ConfigError

MAX_FILE_BYTES = 1 << 20
MAX_HEADER_CHARACTERS = 1 << 15
MAX_DEPTH = 32

Value: TypeAlias = "str | list[Value] | dict[str, Value]"

_OPENING = re.compile(r"\s*-{3,}[^\S\n]*\n")
_CLOSING = re.compile(r"^(?:-{3,}|\.\.\.)[^\S\n]*$", re.MULTILINE)
_FIELD = re.compile(r"^([\w-]+) *:[^\S\n]+(?![>|][-+\d]* *$)(\S.*(?:\n+[ ]+\S.*)*)", re.MULTILINE)
_NAME = re.compile(r"\w[\w .:-]{0,63}")
_JOINERS = "\u200c\u200d"  # part of the spelling of Persian words and of emoji
_NULLS = ("~", "null", "Null", "NULL")


class FileError(ConfigError):
    """A file cannot be used. The message is a clause that follows the file's name."""


@dataclass(frozen=True, slots=True)
class Page:
    """A file's parts. The keys of `fields` are in lower case; `header` is their source."""

    fields: Mapping[str, Value]
    header: str
    body: str

    def text(self, key: str) -> str:
        """A field as one line of printable text; empty if it is absent."""
        value = self.fields.get(key, "")
        if not isinstance(value, str):
            raise FileError(f"its `{key}` is not text; put the value in quotes")
        return printable(" ".join(value.split()))

    def name(self, default: str) -> str:
        """The `name` field, or else `default`."""
        name = normalize("NFC", self.text("name") or default)
        if not _NAME.fullmatch(name):
            raise FileError(f"its name {name[:80]!r} is not 1 to 64 letters, digits and hyphens")
        return name

    def description(self) -> str:
        """The `description` field, which every file must have."""
        if not (description := self.text("description")):
            raise FileError("it has no `description`, which tells the model when to use it")
        return description


def printable(text: str) -> str:
    """Text with its control characters spelled out."""
    if text.isprintable():
        return text
    return "".join(it if it.isprintable() or it in _JOINERS else ascii(it)[1:-1] for it in text)


def children(folder: Path) -> list[Path]:
    """What a folder holds, by name, without hidden entries. A missing folder holds nothing."""
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except FileNotFoundError:
        return []
    except OSError as error:
        raise FileError(f"it cannot be listed ({error.strerror})") from error


def skipped(kind: str, path: Path, error: FileError) -> str:
    """The sentence that tells a user of a file which is not used."""
    return printable(f"The {kind} {path} is skipped: {error}.")


def read_bytes(path: Path) -> bytes:
    """The content of a regular file of at most `MAX_FILE_BYTES`."""
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            raise FileError("it is missing, or is no regular file")
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise FileError(f"it cannot be read ({error.strerror})") from error
    if len(data) > MAX_FILE_BYTES:
        raise FileError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    return data


def decoded(data: bytes) -> str:
    """UTF-8, or UTF-16 with a BOM, as text whose lines end in LF."""
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FileError(f"line {line} is not UTF-8 text; save the file as UTF-8") from error
    if "\0" in text:
        raise FileError("it holds a NUL, so it is not UTF-8 text; save the file as UTF-8")
    return re.sub(r"\r\r\n|\r\n?", "\n", text.lstrip("\ufeff"))


def read_page(path: Path) -> Page:
    """Read a file, or raise `FileError`."""
    text = decoded(read_bytes(path))
    if not (opening := _OPENING.match(text)):
        raise FileError("it does not begin with a `---` line and YAML front matter")
    if not (closing := _CLOSING.search(text, opening.end())):
        raise FileError("its front matter has no closing `---` line")
    if closing.start() > MAX_HEADER_CHARACTERS:
        raise FileError(f"its front matter is over {MAX_HEADER_CHARACTERS:,} characters")
    # The blank lines keep YAML's line numbers those of the file.
    header = "\n" * opening[0].count("\n") + text[opening.end() : closing.start()]
    header = header.replace("\xa0", " ")  # what a copy from a web page has for spaces
    return Page(_fields(header), header, text[closing.end() :].lstrip("\n").rstrip())


def _fields(header: str) -> dict[str, Value]:
    import yaml

    try:
        value = _parse(header)
    except yaml.YAMLError:
        indented = re.sub(r"(?m)^[ \t]+", lambda it: it[0].expandtabs(2), header)
        try:
            value = _parse(_FIELD.sub(_quoted_if_invalid, indented))
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            where = f" at line {mark.line + 1}" if mark else ""
            why = getattr(error, "problem", None) or str(error).partition("\n")[0]
            raise FileError(f"its front matter is not valid YAML{where} ({why})") from error
    if value and not isinstance(value, dict):
        raise FileError("its front matter is not made of `key: value` lines")
    fields: dict[str, Value] = {}
    for key, item in value.items() if isinstance(value, dict) else ():
        _put(fields, key.strip().lower(), item)
    return fields


def _quoted_if_invalid(field: re.Match[str]) -> str:
    """People write `description: Use when: ...`, and mean the rest of the line."""
    import yaml

    try:
        _parse(field[0])
    except yaml.YAMLError:
        quoted = json.dumps(" ".join(field[2].split()), ensure_ascii=False)
        return f"{field[1]}: {quoted}" + "\n" * field[0].count("\n")
    return field[0]


def _parse(source: str) -> Value:
    import yaml

    events: Iterator[Any] = yaml.parse(source, Loader=yaml.BaseLoader)
    anchors: dict[str, Value] = {}

    def build(event: Any, depth: int) -> Value:
        value: Value
        if depth > MAX_DEPTH:
            raise FileError(f"its front matter nests over {MAX_DEPTH} levels deep")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise yaml.YAMLError(f"unknown alias *{event.anchor!s:.80}")
            return anchors[event.anchor]
        if isinstance(event, yaml.ScalarEvent):
            value = "" if event.style is None and event.value in _NULLS else event.value
        else:
            items: list[Value] = []
            while not isinstance(inner := next(events), yaml.CollectionEndEvent):
                items.append(build(inner, depth + 1))
            value = items if isinstance(event, yaml.SequenceStartEvent) else _mapping(items)
        if event.anchor:
            anchors[event.anchor] = value
        return value

    try:
        roots = [build(event, 0) for event in events if isinstance(event, yaml.NodeEvent)]
    except FileError:
        raise
    except (ValueError, OverflowError) as error:  # PyYAML's, for an escape beyond Unicode
        raise yaml.YAMLError("an escape names no character") from error
    if len(roots) > 1:
        raise FileError("its front matter holds several YAML documents")
    return roots[0] if roots else ""


def _mapping(items: list[Value]) -> dict[str, Value]:
    mapping: dict[str, Value] = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key, str):
            raise FileError("its front matter has a key that is not text")
        _put(mapping, key, value)
    return mapping


def _put(mapping: dict[str, Value], key: str, value: Value) -> None:
    if key in mapping:
        raise FileError(f"its front matter has `{key[:80]}` twice")
    mapping[key] = value

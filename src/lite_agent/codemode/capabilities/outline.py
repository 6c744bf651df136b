"""Markdown as a flat list of blocks to print. None of them names anything to fetch. No I/O."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from lite_agent.core import ToolError

_MAX_NESTING = 40
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ufe0e\ufe0f\ufeff]")
_BREAK = re.compile("(?i)<br ?/?>|[\u2028\u2029]")
_STYLES = {"strong": "B", "em": "I", "s": "S"}


@dataclass(frozen=True, slots=True)
class Span:
    """Text in one style: B is bold, I italic and S struck out."""

    text: str
    style: str = ""
    code: bool = False
    link: str = ""


@dataclass(frozen=True, slots=True)
class Place:
    """How many lists and quotations a block is in."""

    depth: int = 0
    quoted: bool = False


@dataclass(frozen=True, slots=True)
class Paragraph:
    """`tag` is HTML's: p, pre, h1 to h6, or li for a line of a tight list."""

    place: Place
    tag: str
    spans: list[Span]
    marker: str = ""


@dataclass(frozen=True, slots=True)
class Table:
    """The first row is the head. `aligns` has L, C or R for each column."""

    place: Place
    rows: list[list[Span]]
    aligns: list[str]


@dataclass(frozen=True, slots=True)
class Rule:
    """A horizontal line."""

    place: Place


Block: TypeAlias = Paragraph | Table | Rule


def outline(markdown: str) -> list[Block]:
    """The blocks of CommonMark with tables and strikethrough, or `ToolError`."""
    options = {"html": False, "maxNesting": _MAX_NESTING + 10}
    parser = MarkdownIt("commonmark", options).enable(["table", "strikethrough"])
    tokens = parser.parse(markdown.removeprefix("\ufeff"))
    if any(it.level > _MAX_NESTING for it in tokens):
        raise ToolError(f"The Markdown nests more than {_MAX_NESTING // 2} lists deep.")
    if any(it.level > _MAX_NESTING for token in tokens for it in token.children or ()):
        raise ToolError(f"The Markdown nests more than {_MAX_NESTING} styles deep.")
    return list(_blocks(SyntaxTreeNode(tokens).children, Place()))


def _blocks(nodes: Iterable[SyntaxTreeNode], place: Place) -> Iterator[Block]:
    for node in nodes:
        if node.type in ("paragraph", "heading"):
            style = "B" if node.type == "heading" else ""
            spans = list(_spans(node, Span("", style)))
            yield Paragraph(place, "li" if node.hidden else node.tag, spans)
        elif node.type in ("fence", "code_block"):
            code = _printable(node.content.expandtabs(4).removesuffix("\n"))
            yield Paragraph(place, "pre", [Span(code, code=True)])
        elif node.type == "blockquote":
            yield from _blocks(node.children, Place(place.depth + 1, quoted=True))
        elif node.type in ("bullet_list", "ordered_list"):
            yield from _items(node, replace(place, depth=place.depth + 1))
        elif node.type == "table":
            rows = [row.children for section in node.children for row in section.children]
            styles = [str(it.attrs.get("style", "left")) for it in rows[0]]
            aligns = [it.rpartition(":")[2][0].upper() for it in styles]
            yield Table(place, [[_cell(it) for it in row] for row in rows], aligns)
        else:
            yield Rule(place)


def _items(node: SyntaxTreeNode, place: Place) -> Iterator[Block]:
    for number, item in enumerate(node.children, int(node.attrs.get("start", 1))):
        marker = f"{number}." if node.type == "ordered_list" else "•"
        blocks = list(_blocks(item.children, place))
        first = blocks[0] if blocks else None
        if isinstance(first, Paragraph) and first.place == place and first.spans:
            blocks[0] = replace(first, marker=marker)
        else:
            blocks.insert(0, Paragraph(place, "li", [Span("\xa0")], marker))
        yield from blocks


def _spans(parent: SyntaxTreeNode, around: Span) -> Iterator[Span]:
    for node in parent.children:
        if node.type == "text":
            yield replace(around, text=_printable(_BREAK.sub("\n", node.content)))
        elif node.type == "code_inline":
            yield replace(around, text=_printable(node.content), code=True)
        elif node.type in ("softbreak", "hardbreak"):
            yield replace(around, text=" " if node.type == "softbreak" else "\n")
        elif node.type == "image":
            text = "".join(it.text for it in _spans(node, around))
            yield replace(around, text=f"[{text or 'image'}]")
        elif node.type == "link" and re.match("(?i)https?:|mailto:", str(node.attrs["href"])):
            yield from _spans(node, replace(around, link=str(node.attrs["href"])))
        else:
            style = "".join(sorted({*around.style, *_STYLES.get(node.type, "")}))
            yield from _spans(node, replace(around, style=style))


def _cell(node: SyntaxTreeNode) -> Span:
    """A cell has one style and one link. Of several links, the addresses are written out."""
    spans = [it for it in _spans(node, Span("", "B" if node.type == "th" else "")) if it.text]
    text = "".join(it.text for it in spans)
    style = "".join(it for it in "BIS" if spans and all(it in span.style for span in spans))
    links = list(dict.fromkeys(it.link for it in spans if it.link))
    if len(links) > 1:
        return Span("\n".join([text, *(it for it in links if it not in text)]), style)
    return Span(text, style, link="".join(links))


def _printable(text: str) -> str:
    return unicodedata.normalize("NFC", _UNPRINTABLE.sub("", text)).replace("\t", " ")

"""A model's Markdown on a terminal, with nothing in it that acts or hides."""

from __future__ import annotations

import re
from collections import deque
from typing import ClassVar

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.markdown import Markdown, MarkdownElement, TableElement
from rich.table import Table
from rich.text import Text

from lite_agent.cli.terminal import escape_controls

# Without these rules, links, images, tags and character references stay the text that they are.
_PARSER = (
    MarkdownIt("commonmark", {"html": False})
    .enable(["table", "strikethrough"])
    .disable(["link", "image", "autolink", "reference", "entity"])
)
_FENCE = re.compile(r"\s*(`{3,}|~{3,})([^`]*)$")
# Laying out and highlighting are worse than linear in one block, so large ones are left plain.
_LARGEST_BLOCK = 20_000
_DEEPEST = 16
_TAIL_LINES, _TAIL_WIDTH = 60, 1000


class _FoldedTable(TableElement):
    """A cell that is too narrow wraps, where it would be cut."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"
            yield table


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = {
        **Markdown.elements,
        "table_open": _FoldedTable,
    }


def rendered(text: str) -> RenderableType | None:
    """The text laid out; None if it is better shown as it is."""
    text = escape_controls(text)
    if any(len(block) > _LARGEST_BLOCK for block in text.split("\n\n")):
        return None
    tokens = _PARSER.parse(text)
    if any(it.level > _DEEPEST for it in tokens):  # the parser drops what is nested deeper
        return None
    for token in tokens:
        if len(token.content) > _LARGEST_BLOCK:
            token.info = ""
    markdown = _Markdown("", code_theme="ansi_dark", hyperlinks=False)
    markdown.parsed = tokens
    return markdown


class Stream:
    """A reply as it comes. Only its end is laid out, so a piece costs the same however late."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._lines: deque[tuple[str, str]] = deque(maxlen=_TAIL_LINES)  # each after its open fence
        self._line = ""
        self._fence = ""

    @property
    def text(self) -> str:
        """All of it so far."""
        return "".join(self._pieces)

    def add(self, piece: str) -> None:
        """Take more."""
        self._pieces.append(piece)
        *ended, rest = (self._line + piece).split("\n")
        self._line = rest[-_TAIL_WIDTH:]
        for line in ended:
            self._lines.append((self._fence, line[-_TAIL_WIDTH:]))
            if not (found := _FENCE.match(line)):
                continue
            if not self._fence:
                self._fence = line.strip()
            elif not found[2].strip() and found[1].startswith(_marks(self._fence)):
                self._fence = ""

    def tail(self) -> RenderableType:
        """The last lines, inside the code fence that they are in."""
        fence = self._lines[0][0] if self._lines else ""
        text = "\n".join([fence, *(line for _, line in self._lines), self._line]).strip("\n")
        return rendered(text) or Text(escape_controls(text[-_LARGEST_BLOCK:]))


def _marks(fence: str) -> str:
    return fence[: len(fence) - len(fence.lstrip(fence[0]))]

"""Blocks of text as the pages of a PDF."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, cast

from fpdf import FPDF
from fpdf.errors import FPDFException

from lite_agent.codemode.capabilities.fonts import choose, styled
from lite_agent.codemode.capabilities.outline import Block, Paragraph, Span, Table, outline
from lite_agent.core import ToolError

# Sizes of type are in points, and other lengths in millimetres.
_SIZES = {"h1": 22, "h2": 17, "h3": 14, "h4": 12, "pre": 9}
_BODY = 11
_TABLE_SIZES = (10, 8, 6)
_LEADING = 1.35
_MARGIN = 20
_INDENT = 7
_GAP = 3
_LONG_WORD = 35
_LINES_KEPT_TOGETHER = 8


def typeset(
    markdown: str,
    title: str,
    given: Sequence[Path],
    paper: str,
    check_cancelled: Callable[[], None],
) -> tuple[bytes, int]:
    """The document, and the number of its pages."""
    blocks = outline(markdown)
    pdf = _Document(format=paper)
    pdf.alias_nb_pages("")  # or "{nb}" in the text would become the number of pages
    pdf.set_margins(_MARGIN, _MARGIN)
    pdf.set_title(title)
    pdf.load_fonts([span for block in blocks for span in _spans(block)], given)
    pdf.add_page()
    try:
        for block in blocks:
            check_cancelled()
            pdf.put(block)
        return bytes(pdf.output()), pdf.pages_count
    except FPDFException as error:
        raise ToolError(f"The Markdown cannot be laid out: {error}") from error


def _spans(block: Block) -> Iterator[Span]:
    if isinstance(block, Paragraph):
        yield from block.spans
    elif isinstance(block, Table):
        yield from (cell for row in block.rows for cell in row)


def _face(span: Span) -> tuple[str, str]:
    return "code" if span.code else "text", span.style.replace("S", "")


def needs_shaping(text: str) -> bool:
    """Whether letters join, combine or change places. Shaping is slow, so other text has none."""
    return any(
        unicodedata.bidirectional(it) in ("R", "AL") or unicodedata.category(it).startswith("M")
        for it in set(text)
    )


class _Document(FPDF):
    _ordering = False
    _quoted = False

    def load_fonts(self, spans: Sequence[Span], given: Sequence[Path]) -> None:
        text = "".join(it.text for it in spans)
        fonts = choose(text, given)
        # Reading a font takes long, so the styles that the text does not use are left out.
        for family, style in sorted({("text", ""), *map(_face, spans)}):
            self.add_font(
                family, style, styled(fonts.code if family == "code" else fonts.text, style)
            )
        fallbacks = {f"fallback{index}": path for index, path in enumerate(fonts.fallbacks)}
        for family, path in fallbacks.items():
            self.add_font(family, "", path)
        self.set_fallback_fonts(["text", *fallbacks], exact_match=False)
        self.set_font("text", size=_BODY)
        if needs_shaping(text):
            self.set_text_shaping(True)

    def put(self, block: Block) -> None:
        self._quoted = block.place.quoted
        self.set_left_margin(_MARGIN + min(block.place.depth * _INDENT, self.w / 2))
        self.set_x(self.l_margin)
        if isinstance(block, Paragraph):
            self._paragraph(block)
        elif isinstance(block, Table):
            self._table(block)
        else:
            self._skip(_GAP, keep=_GAP)
            self._rule()

    def _paragraph(self, block: Paragraph) -> None:
        size = _SIZES.get(block.tag, _BODY)
        if block.tag.startswith("h"):
            self._skip(2 * _GAP, keep=25)  # so that no heading ends a page
        else:
            self._skip(_GAP / 3 if block.tag == "li" else _GAP, keep=size / self.k * _LEADING)
        self._use(Span(""), size)
        region = self.text_columns(line_height=_LEADING)
        with region, region.paragraph(bullet_string=block.marker, bullet_r_margin=1.5) as paragraph:
            for span in block.spans:
                self._use(span, size)
                paragraph.write(span.text, link=span.link or None)

    def _table(self, table: Table) -> None:
        """Drawn line by line, since fpdf2's own tables cannot break a row across pages."""
        size, widths = self._columns(table)
        height = size / self.k * _LEADING
        head = self._lines(table.rows[0], widths, size)

        def draw(lines: list[list[Span]]) -> None:
            self.ln(1)
            for line in lines:
                for cell, width, align in zip(line, widths, table.aligns, strict=True):
                    self._use(cell, size)
                    self.cell(width, height, cell.text, align=align, link=cell.link)
                self.ln(height)
            self.ln(1)
            self._rule()

        self._skip(_GAP, keep=4 * height)
        draw(head)
        for row in table.rows[1:]:
            lines = self._lines(row, widths, size)
            if self.will_page_break(min(len(lines), _LINES_KEPT_TOGETHER) * height + 2):
                self.add_page()
                draw(head)
            draw(lines)

    def _lines(self, row: list[Span], widths: list[float], size: int) -> list[list[Span]]:
        cells = []
        for cell, width in zip(row, widths, strict=True):
            self._use(cell, size)
            lines = self.multi_cell(width, text=cell.text, align="L", dry_run=True, output="LINES")
            cells.append([replace(cell, text=it) for it in cast(list[str], lines)])
        return [list(it) for it in zip_longest(*cells, fillvalue=Span(""))]

    def _columns(self, table: Table) -> tuple[int, list[float]]:
        """The largest type in which words stay whole, and widths that follow the contents."""
        columns = list(zip(*table.rows, strict=True))
        for size in _TABLE_SIZES:
            least = [min(self._widest(it, None, size), _LONG_WORD) for it in columns]
            if sum(least) <= self.epw:
                break
        else:
            if sum(least) > 2 * self.epw:
                raise ToolError(f"A table of {len(columns)} columns is too wide. Split it.")
            return size, [it * self.epw / sum(least) for it in least]
        wanted = [min(self._widest(it, "\n", size), self.epw) for it in columns]
        if sum(wanted) <= self.epw:
            return size, [it * self.epw / sum(wanted) for it in wanted]
        share = (self.epw - sum(least)) / (sum(wanted) - sum(least))
        return size, [low + share * (high - low) for low, high in zip(least, wanted, strict=True)]

    def _widest(self, cells: Sequence[Span], separator: str | None, size: int) -> float:
        widths = [self.font_size]
        for cell in cells:
            self._use(cell, size)
            widths += map(self.get_string_width, cell.text.split(separator))
        return max(widths) + 2 * self.c_margin + 0.5

    def _use(self, span: Span, size: int) -> None:
        self.set_font(_face(span)[0], span.style + ("U" if span.link else ""), size)
        self.set_text_color((0, 60, 170) if span.link else 80 if self._quoted else 0)

    def _skip(self, gap: float, keep: float) -> None:
        """Leave a gap, or turn the page unless `keep` is left below it."""
        if self.will_page_break(gap + keep):
            self.add_page()
        elif self.y > self.t_margin:
            self.ln(gap)

    def _rule(self) -> None:
        self.set_draw_color(170)
        self.line(self.l_margin, self.y, self.w - self.r_margin, self.y)

    # fpdf2 orders right-to-left text in cells, but not in paragraphs. These send both one way.

    def _preload_bidirectional_text(self, *args: Any, **options: Any) -> Any:
        self._ordering = True
        try:
            return super()._preload_bidirectional_text(*args, **options)
        finally:
            self._ordering = False

    def _preload_font_styles(self, text: str | None, *args: Any, **options: Any) -> Any:
        if text and self.text_shaping and not self._ordering:
            return self._preload_bidirectional_text(text, *args, **options)
        return super()._preload_font_styles(text, *args, **options)

"""Markdown as a PDF. Only HTML made here reaches the renderer, and none of it names a resource."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from html import unescape
from pathlib import Path
from typing import Any

from fpdf import FPDF, FontFace, TextStyle
from fpdf.errors import FPDFException
from markdown_it import MarkdownIt
from markdown_it.token import Token

from lite_agent.codemode.capabilities.fonts import choose, styled
from lite_agent.core import ToolError

_MAX_NESTING = 40
_HEADINGS = {"h1": 22, "h2": 17, "h3": 14, "h4": 12, "h5": 11, "h6": 11}
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufe0e\ufe0f\ufeff]")


class _Document(FPDF):
    """fpdf2 orders right-to-left text in cells, but not in HTML. This sends HTML the same way."""

    _ordering = False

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


def typeset(markdown: str, title: str, given: Sequence[Path], paper: str) -> tuple[bytes, int]:
    """The document, and the number of its pages."""
    html = _html(unicodedata.normalize("NFC", _UNPRINTABLE.sub("", markdown)))
    text = unescape(re.sub("<[^>]*>", "", html))
    fonts = choose(text, given)
    pdf = _Document(format=paper)
    pdf.alias_nb_pages("")  # or "{nb}" in the text would become the number of pages
    pdf.set_margins(20, 20)
    pdf.set_title(title)
    # Reading a font takes long, so the styles that the text does not use are left out.
    bold, italic = (bool(re.search(it, html)) for it in (r"<(strong|h\d|th)\b", "<em>"))
    used = {"": True, "B": bold, "I": italic, "BI": bold and italic}
    families = {"text": fonts.text, **({"code": fonts.code} if "<code" in html else {})}
    for family, path in families.items():
        for style in filter(used.get, used):
            pdf.add_font(family, style, styled(path, style))
    for index, path in enumerate(fonts.fallbacks[1:]):
        pdf.add_font(f"fallback{index}", "", path)
    fallbacks = [f"fallback{index}" for index in range(len(fonts.fallbacks) - 1)]
    pdf.set_fallback_fonts(["text", *fallbacks], exact_match=False)
    pdf.set_font("text", size=11)
    if any(unicodedata.bidirectional(it) in ("R", "AL", "NSM") for it in set(text)):
        pdf.set_text_shaping(True)
    pdf.add_page()
    try:
        pdf.write_html(html, table_line_separators=True, li_prefix_color=0, tag_styles=_styles())
        return bytes(pdf.output()), pdf.pages_count
    except (FPDFException, ValueError, NotImplementedError) as error:
        raise ToolError(f"The Markdown cannot be laid out: {error}") from error


def _styles() -> dict[str, FontFace]:
    styles: dict[str, FontFace] = {
        tag: TextStyle(font_style="B", font_size_pt=size, color=0, t_margin=5, b_margin=0.4)
        for tag, size in _HEADINGS.items()
    }
    styles["code"] = FontFace(family="code")
    styles["pre"] = TextStyle(font_family="code", font_size_pt=9, t_margin=4)
    styles["blockquote"] = TextStyle(color=80, l_margin=8, t_margin=3, b_margin=3)
    return styles


def _html(markdown: str) -> str:
    options = {"html": False, "maxNesting": _MAX_NESTING + 10}
    parser = MarkdownIt("commonmark", options).enable(["table", "strikethrough"])
    tokens = parser.parse(markdown)
    if any(it.level > _MAX_NESTING for it in tokens):
        raise ToolError(f"The Markdown nests more than {_MAX_NESTING // 2} lists deep.")
    for index, token in enumerate(tokens):
        before = tokens[index - 1] if index else None
        if token.type == "paragraph_open" and before and before.type == "list_item_open":
            token.hidden = tokens[index + 2].hidden = True  # a <p> would lose the item's number
        elif token.type in ("th_open", "td_open"):
            token.attrs = {"align": str(token.attrs.get("style", "left")).rpartition(":")[2]}
        elif token.type in ("fence", "code_block"):
            token.content = token.content.expandtabs(4)
        elif token.children and before and before.tag in ("th", "td"):  # which take no markup
            token.children = [Token("text", "", 0, content=_plain(token.children))]
        elif token.children:
            token.children = _self_contained(token.children)
    html = str(parser.renderer.render(tokens, parser.options, {}))
    return html.replace("<table>", '<br><table cellpadding="1">')


def _self_contained(tokens: Sequence[Token]) -> list[Token]:
    """Without images, and without links to anything but the web and mail."""
    kept, dropped = [], False
    for token in tokens:
        if token.type == "link_open":
            dropped = not re.match("(?i)https?:|mailto:", str(token.attrs["href"]))
        if token.type == "image":
            kept.append(Token("text", "", 0, content=f"[{_plain([token]) or 'image'}]"))
        elif not (dropped and token.tag == "a"):
            kept.append(token)
    return kept


def _plain(tokens: Sequence[Token]) -> str:
    return "".join(_plain(it.children) if it.children else it.content for it in tokens)

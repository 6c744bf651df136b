"""A fetched body as text for a model. No I/O."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

from lite_agent.codemode.capabilities.charsets import decoded
from lite_agent.codemode.capabilities.fetching import Fetched
from lite_agent.core import ToolError

_HTML = ("text/html", "application/xhtml+xml")
_NEVER_TEXT = re.compile(r"(image|audio|video|font)/[^+]*|application/pdf")
_BINARY = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_UNSEEN = ["title", "script", "style", "template", "svg", "iframe", "object"]
_BLOCKS = "address aside center details fieldset figure footer form header legend main nav summary"
_CONTROLS = ["button", "label", "option", "textarea"]
_NOT_IN_A_CELL = ["table", "pre", "h1", "h2", "h3"]
_TARGETS = {"a": ["href"], "img": ["src", "data-src"], "video": ["src"], "source": ["src"]}
_ESCAPES = str.maketrans({" ": "%20", "(": "%28", ")": "%29"})
_MAX_SPAN = 100


def readable(page: Fetched, check_cancelled: Callable[[], None]) -> tuple[str, str]:
    """The title and the Markdown of a page; of other text, no title and the text itself."""
    kind = page.media_type
    text = decoded(page.body, page.charset, is_html=kind in (*_HTML, ""))
    if _NEVER_TEXT.fullmatch(kind) or (not kind.startswith("text/") and _BINARY.search(text)):
        raise ToolError(f"The page is {kind[:100] or 'binary data'}, not HTML or text.")
    if kind not in _HTML and (kind or not text.lstrip().startswith("<")):
        return "", text
    # The doctype keeps the parser from warning of a page that looks like a URL or like XML.
    soup = BeautifulSoup(f"<!doctype html>{text}", "lxml", huge_tree=True)
    named = next((it for it in soup.find_all("title") if not it.find_parent("svg")), None)
    title = " ".join(named.get_text().split()) if named else ""
    _link_refresh(soup)
    _make_absolute(soup, page.url)
    _simplify(soup)
    try:
        return title, _Converter(check_cancelled).convert_soup(soup).strip()
    except RecursionError:
        return title, soup.get_text("\n", strip=True)


def _link_refresh(soup: BeautifulSoup) -> None:
    """A page that only sends the reader on would otherwise be empty."""
    meta = soup.find("meta", attrs={"http-equiv": re.compile("(?i)^refresh$")})
    if meta and (to := re.search(r"""(?i)url\s*=[\s'"]*([^'"]+)""", str(meta.get("content")))):
        soup.append(soup.new_tag("p"))
        soup.append(soup.new_tag("a", href=to[1], string="This page redirects here."))


def _make_absolute(soup: BeautifulSoup, url: str) -> None:
    if base := soup.find("base", href=True):
        url = _joined(url, base["href"]) or url
    for element in soup.find_all(list(_TARGETS)):
        attributes = _TARGETS[element.name]
        targets = (_joined(url, element[it]) for it in attributes if element.get(it))
        element[attributes[0]] = next(filter(None, targets), "")


def _joined(base: str, target: object) -> str:
    """Nothing for `data:` and `javascript:`, which are long and lead nowhere."""
    with suppress(ValueError):
        url = urljoin(base, str(target).strip())
        if url.lower().startswith(("http:", "https:", "mailto:", "tel:")):
            return url.translate(_ESCAPES)
    return ""


def _simplify(soup: BeautifulSoup) -> None:
    """Leave only what the converter knows how to show."""
    for element in soup.find_all(_UNSEEN):
        element.extract()
    for element in soup.find_all(_BLOCKS.split()):
        element.name = "div"
    for element in soup.find_all(_CONTROLS):
        element.append(" ")
    for table in soup.find_all("table"):
        if table.get("role") == "presentation" or table.find(_NOT_IN_A_CELL):
            table.name = "div"  # it lays the page out, and holds no data
    for element in soup.find_all(["tr", "td", "th"]):
        if not element.find_parent("table"):
            element.name = "div"
    for ordered in soup.find_all("ol"):
        number = _number(ordered, "start", 1)
        for item in ordered.find_all("li", recursive=False):
            number = _number(item, "value", number)
            item["marker"], number = f"{number}. ", number + 1


def _number(element: Tag, attribute: str, default: int) -> int:
    found = re.match(r"\s*([0-9]{1,9})", str(element.get(attribute)))
    return int(found[1]) if found else default


class _Converter(MarkdownConverter):
    """markdownify, with tables that keep their columns and lists that take linear time."""

    def __init__(self, check_cancelled: Callable[[], None]) -> None:
        super().__init__(heading_style="ATX", sup_symbol="<sup>", sub_symbol="<sub>")
        self._check_cancelled = check_cancelled
        self._cells: list[tuple[Tag, str]] = []
        self._rows: list[list[tuple[Tag, str]]] = []

    def process_tag(self, *args: Any, **options: Any) -> Any:
        self._check_cancelled()
        return super().process_tag(*args, **options)  # type: ignore[misc]

    def convert_a(self, el: Tag, text: str, parent_tags: set[str]) -> Any:
        convert = super().convert_a  # type: ignore[misc]
        if "\n\n" not in text or "_noformat" in parent_tags:
            return convert(el, text, parent_tags)
        # A link around blocks, as on a card. Markdown's links hold one line.
        line = " ".join(re.sub("(?m)^#+ ", "", text).split())
        return f"\n\n{convert(el, line, parent_tags)}\n\n"

    def convert_pre(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        fence = "`" + max(["``", *re.findall("`+", text)], key=len)
        code = text.strip("\n")
        return f"\n\n{fence}\n{code}\n{fence}\n\n" if code else ""

    def convert_li(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        marker = str(el.get("marker", "- "))
        indented = re.sub(r"\n(?=.)", "\n" + " " * len(marker), text.strip())
        return f"{marker}{indented}\n" if indented else ""

    def convert_td(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        self._cells.append((el, " ".join(text.split()).replace("|", r"\|")))
        return ""

    convert_th = convert_td

    def convert_tr(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        if self._cells:
            self._rows.append(self._cells)
            self._cells = []
        return text

    def convert_table(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        self.convert_tr(el, "", parent_tags)  # for cells that are in no row
        rows, self._rows = self._rows, []
        if not rows:
            return text
        grid = _grid(rows)
        width = max(map(len, grid))
        last = rows[0][-1][0]
        head = grid.pop(0) if last.name == "th" or last.find_parent("thead") else []
        lines = (head + [""] * (width - len(head)), ["---"] * width, *grid)
        table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return f"\n\n{text.strip()}\n\n{table}\n\n" if text.strip() else f"\n\n{table}\n\n"


def _grid(rows: list[list[tuple[Tag, str]]]) -> list[list[str]]:
    """Each cell in its column. A short text is repeated in the rows that it spans."""
    grid: list[dict[int, str]] = [{} for _ in rows]
    for top, row in enumerate(rows):
        column = 0
        for cell, text in row:
            while column in grid[top]:
                column += 1
            wide = max(1, min(_number(cell, "colspan", 1), _MAX_SPAN - column))
            tall = min(_number(cell, "rowspan", 1), _MAX_SPAN) if column < _MAX_SPAN else 1
            for line in grid[top : top + max(1, tall)]:
                line.update(dict.fromkeys(range(column, column + wide), ""))
                line[column] = text if line is grid[top] or len(text) <= _MAX_SPAN else ""
    return [[line.get(it, "") for it in range(max(line) + 1)] for line in grid]

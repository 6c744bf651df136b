"""A fetched body as text for a model. No I/O."""

from __future__ import annotations

import codecs
import re
from contextlib import suppress
from urllib.parse import urljoin

from bs4 import BeautifulSoup
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

from lite_agent.codemode.capabilities.fetching import Fetched
from lite_agent.core import ToolError

_HTML = ("text/html", "application/xhtml+xml")
_TEXT = re.compile(r"text/.*|application/(.*\+)?(json|xml|javascript|yaml|toml|x-ndjson)|")
_UNSEEN = ["title", "script", "style", "template", "svg", "iframe", "object"]


def readable(page: Fetched) -> tuple[str, str]:
    """The title and the Markdown of a page; of other text, no title and the text itself."""
    unlabelled = not page.media_type and page.body.lstrip()[:1] == b"<"
    is_html = page.media_type in _HTML or unlabelled
    if not is_html and not _TEXT.fullmatch(page.media_type):
        raise ToolError(f"The page is {page.media_type[:100]}, not HTML or text.")
    text = _decoded(page, is_html)
    if not is_html:
        return "", text
    # The element keeps the parser from warning of a page that looks like a URL or like XML.
    soup = BeautifulSoup(f"<span></span>{text}", "html.parser")
    title = " ".join(soup.title.get_text().split()) if soup.title else ""
    _make_absolute(soup, page.url)
    for element in soup.find_all(_UNSEEN):
        element.extract()
    try:
        return title, MarkdownConverter(heading_style="ATX", bullets="-").convert_soup(soup).strip()
    except RecursionError:
        return title, soup.get_text("\n", strip=True)


def _decoded(page: Fetched, is_html: bool) -> str:
    body, marked = EncodingDetector.strip_byte_order_mark(page.body)
    declared = EncodingDetector.find_declared_encoding(body, is_html=True) if is_html else None
    for name in filter(None, (marked, page.charset, declared)):
        with suppress(LookupError, ValueError):
            western = codecs.lookup(name).name in ("iso8859-1", "ascii")  # as browsers read them
            return body.decode("cp1252" if western else name, "replace")
    try:
        return body.decode()
    except UnicodeDecodeError:
        return body.decode("cp1252", "replace")


def _make_absolute(soup: BeautifulSoup, url: str) -> None:
    if (base := soup.find("base")) and base.get("href"):
        url = _joined(url, base["href"]) or url
    for name, attribute in (("a", "href"), ("img", "src")):
        for element in soup.find_all(name):
            if target := element.get(attribute):
                element[attribute] = _joined(url, target)


def _joined(base: str, target: object) -> str:
    """Nothing for `data:` and `javascript:`, which are long and lead nowhere."""
    with suppress(ValueError):
        url = urljoin(base, str(target).strip())
        if url.lower().startswith(("http:", "https:", "mailto:", "tel:")):
            return url.replace(" ", "%20")
    return ""

"""HTML as real pages write it."""

import pytest

from lite_agent.codemode.capabilities.fetching import Fetched
from lite_agent.codemode.capabilities.scraping import readable

TWO = "| --- | --- |"
PAGES = {
    "items left open": ("<ol start=3><li>a<li value=7>b<li>c</ol>", "3. a\n7. b\n8. c"),
    "nested list": ("<ol><li>a<ul><li>b</ul></ol>", "1. a\n   - b"),
    "paragraphs left open": ("<p><b>a</b>" * 600, "\n\n".join(["**a**"] * 600)),
    "cells left open": (
        "<table><tr><th>a<th>b<tr><td>1|2<td>x<br>y</table>",
        f"| a | b |\n{TWO}\n| 1\\|2 | x y |",
    ),
    "spans": (
        "<table><caption>T</caption><tr><td rowspan=2>a<td>b<tr><td>c<tr><td colspan=2>d</table>",
        f"T\n\n|  |  |\n{TWO}\n| a | b |\n| a | c |\n| d |  |",
    ),
    "layout table": (
        "<table><tr><td><h1>T</h1><table><tr><th>a<th>b</table><td>side</table>",
        f"# T\n\n| a | b |\n{TWO}\n\nside",
    ),
    "odd numbers": ("<ol start=²><li>a</ol>", "1. a"),
    "marked section": ("a<![foo]>b", "ab"),
    "after the end": ("<body>a</body></html><p>b", "a\n\nb"),
    "query": ("<a href='?a&copy=(2'>x</a>", "[x](http://site.test/?a&copy=%282)"),
    "card": ("<a href=/x><h2>T</h2><p>d</p></a>", "[T d](http://site.test/x)"),
    "lazy image": ("<img src=data:, data-src=a.png alt=A>", "![A](http://site.test/a.png)"),
    "refresh": (
        "<meta http-equiv=Refresh content='0; URL=/new'>",
        "[This page redirects here.](http://site.test/new)",
    ),
    "landmarks": ("<nav>a</nav><main>b</main><footer>c</footer>", "a\n\nb\n\nc"),
    "controls": ("<select><option>1<option>2</select>", "1 2"),
    "power": ("10<sup>2</sup>", "10<sup>2</sup>"),
    "fence in code": ("<pre>```\na</pre>", "````\n```\na\n````"),
    "an icon's title": ("<svg><title>icon</title></svg>a", "a"),
}


def read(html, check_cancelled=lambda: None):
    return readable(Fetched("http://site.test/", "text/html", None, html.encode()), check_cancelled)


@pytest.mark.parametrize(("html", "markdown"), PAGES.values(), ids=PAGES)
def test_a_page_keeps_its_structure(html, markdown):
    assert read(html) == ("", markdown)


def test_spans_cannot_inflate_a_table():
    _, markdown = read("<table><tr>" + "<td colspan=1000 rowspan=1000>a" * 50)
    assert len(markdown) < 2000


def test_a_cancelled_conversion_stops():
    def cancelled():
        raise InterruptedError

    with pytest.raises(InterruptedError):
        read("<p>a", cancelled)

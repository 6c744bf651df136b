"""Ranking tools by keywords, with SQLite's full-text search: BM25 over stemmed words."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import closing

from lite_agent.core import Tool

MAX_QUERY_WORDS = 100

_CAMEL_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
# Thai, Japanese and Chinese put no space between words, and Korean none before an ending.
_UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")


def rank_by_keywords(query: str, tools: Sequence[Tool]) -> list[Tool]:
    """The tools that share a word with the query, best first. Those that it names come first."""
    terms = " OR ".join(f'"{it}"' for it in _words(query).split()[:MAX_QUERY_WORDS])
    rows = (
        (number, _words(it.name), _words(it.description), _words(_parameters(it)))
        for number, it in enumerate(tools)
    )
    import sqlite3

    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE t USING fts5(name, about, parameters, tokenize=porter)")
        db.executemany("INSERT INTO t (rowid, name, about, parameters) VALUES (?, ?, ?, ?)", rows)
        best_first = "SELECT rowid FROM t WHERE t MATCH ? ORDER BY bm25(t, 4, 2, 1), rowid"
        found = [tools[number] for (number,) in db.execute(best_first, [terms or '""'])]
    # A name such as `get` or `file` is a common word too, so it counts only as the whole query.
    names = {query.strip(), *(it for it in re.findall(r"[\w-]+", query) if " " in _words(it))}
    return sorted(found, key=lambda it: it.name not in names)


def _parameters(tool: Tool) -> str:
    return " ".join(
        f"{name} {schema.get('description', '') if isinstance(schema, dict) else ''}"
        for name, schema in tool.schema.get("properties", {}).items()
    )


def _words(text: str) -> str:
    """The words, with spaces between. `GitHub` gives `GitHub Git Hub`, so both spellings match."""
    words = re.findall(r"[^\W_]+", _UNSPACED.sub(r" \g<0> ", text))
    parts = [it for word in words if len(split := _CAMEL_HUMP.split(word)) > 1 for it in split]
    return " ".join([*words, *parts])

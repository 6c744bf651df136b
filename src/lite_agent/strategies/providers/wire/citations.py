"""Reads the vendors' citations. Their own JSON stays in `Text.vendor`, and is what goes back.

A reply never fails over a citation: a field of the wrong type counts as missing.
"""

from __future__ import annotations

from dataclasses import replace

from lite_agent.core import Citation
from lite_agent.strategies.providers.wire.encoding import JSON


def anthropic_citations(cited: object, text: str) -> tuple[Citation, ...]:
    """The citations of a text block. Each supports all of it."""
    return tuple(
        Citation(
            url=_string(it, "url", "source"),
            title=_string(it, "title", "document_title"),
            quote=_string(it, "cited_text"),
            span=(0, len(text)),
            file_id=_string(it, "file_id"),
        )
        for it in _objects(cited)
    )


def openai_citations(annotations: object, text: str, start: int = 0) -> tuple[Citation, ...]:
    """The citations among annotations. Their indexes count from `start` before `text`."""
    found = []
    for note in _objects(annotations):
        if isinstance(inner := note.get("url_citation"), dict):  # as Chat Completions has it
            note = inner
        citation = Citation(
            url=_string(note, "url"),
            title=_string(note, "title", "filename"),
            quote=_string(note, "content"),
            span=_span(shifted(note, -start), text),
            file_id=_string(note, "file_id"),
        )
        if (citation.url or citation.file_id) and note.get("type") != "file_path":
            found.append(citation)
    return tuple(found)


def chat_citations(extras: JSON, text: str, start: int) -> tuple[Citation, ...]:
    """A message's annotations; or else Perplexity's sources, in the order of its [1], [2]."""
    if annotated := openai_citations(extras.get("annotations"), text, start):
        return annotated
    results = [
        Citation(url, _string(it, "title"), _string(it, "snippet"))
        for it in _objects(extras.get("search_results"))
        if (url := _string(it, "url"))
    ]
    by_url = {it.url: it for it in results}
    listed = extras.get("citations")
    urls = [it for it in listed if isinstance(it, str)] if isinstance(listed, list) else []
    return tuple([by_url.get(url) or Citation(url) for url in urls] or results)


def shifted(note: JSON, by: int) -> JSON:
    """An annotation whose text has moved."""
    if not by or not isinstance(note, dict):
        return note
    keys = ("start_index", "end_index", *(["index"] if note.get("type") == "file_citation" else []))
    return note | {key: note[key] + by for key in keys if type(note.get(key)) is int}


def before(citations: tuple[Citation, ...], end: int) -> tuple[Citation, ...]:
    """What is left of the citations of a text that is cut at `end`."""
    return tuple(
        replace(it, span=it.span and (it.span[0], min(it.span[1], end)))
        for it in citations
        if not it.span or it.span[0] < end
    )


def _span(note: JSON, text: str) -> tuple[int, int] | None:
    match note:
        case {"start_index": int(start), "end_index": int(end)}:
            end = min(end, len(text))
            return (start, end) if 0 <= start < end else None  # OpenRouter's "unknown" is 0 to 0
        case {"type": "file_citation", "index": int(place)} if 0 <= place <= len(text):
            return place, place
    return None


def _objects(items: object) -> list[JSON]:
    return [it for it in items if isinstance(it, dict)] if isinstance(items, list) else []


def _string(fields: JSON, *keys: str) -> str | None:
    return next((it for it in map(fields.get, keys) if it and isinstance(it, str)), None)

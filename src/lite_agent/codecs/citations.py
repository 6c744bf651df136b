"""Keeps a reply's citations when a codec takes its words out of their wrapping."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lite_agent.core import AssistantMessage, AssistantPart, Citation, Text


def with_citations(read: Sequence[AssistantPart], raw: Sequence[Text]) -> list[AssistantPart]:
    """Move the citations of `raw` to the texts that were read from it.

    One whose words are not found again goes to the last text, without a span.
    """
    texts = {at: part for at, part in enumerate(read) if isinstance(part, Text)}
    source = AssistantMessage(tuple(raw))
    if not texts or not (citations := source.citations):
        return list(read)
    said = source.text
    starts = {at: _only_place(part.text, said) for at, part in texts.items()}
    moved: dict[int, list[Citation]] = {at: [] for at in texts}
    for citation in citations:
        span = None
        for at, part in texts.items():
            span = citation.span and _moved(citation.span, said, part.text, starts[at])
            if span:
                break
        moved[at].append(replace(citation, span=span))
    return [
        replace(texts[at], citations=tuple(moved[at])) if at in texts else part
        for at, part in enumerate(read)
    ]


def _moved(
    span: tuple[int, int], said: str, text: str, start: int | None
) -> tuple[int, int] | None:
    """A span of `said` as one of `text`, which begins at `start` if it is there verbatim."""
    if start is not None:
        first, last = max(span[0] - start, 0), min(span[1] - start, len(text))
        return (first, last) if first < last or (first == last and span[0] == span[1]) else None
    words = said[span[0] : span[1]]
    place = _only_place(words, text)
    return None if place is None else (place, place + len(words))


def _only_place(words: str, text: str) -> int | None:
    place = text.find(words)
    return place if 0 <= place == text.rfind(words) else None

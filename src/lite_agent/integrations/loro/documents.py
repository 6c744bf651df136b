"""Loro documents to and from bytes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from loro import ExportMode, LoroDoc


def load(*snapshots: bytes) -> LoroDoc:
    """The merge of whole histories. Raises `ValueError` for anything else."""
    doc = LoroDoc()  # type: ignore[no-untyped-call]
    with plain_errors():
        for snapshot in filter(None, snapshots):
            if doc.import_(snapshot).pending or doc.is_shallow():
                raise ValueError("a part of its history is missing")
    return doc


def dump(doc: LoroDoc) -> bytes:
    """A document with its whole history."""
    return doc.export(ExportMode.Snapshot())


def entries(doc: LoroDoc, name: str) -> dict[str, Any]:
    """What one of a document's maps holds."""
    return cast(dict[str, Any], doc.get_map(name).get_value())


@contextmanager
def plain_errors() -> Iterator[None]:
    """Loro raises `BaseException` itself, which would pass for a cancellation."""
    try:
        yield
    except BaseException as error:
        if type(error) is BaseException or type(error).__name__ == "PanicException":
            raise ValueError(str(error)) from error
        raise

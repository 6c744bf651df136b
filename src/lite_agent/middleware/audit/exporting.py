"""Records as JSON Lines, or as CSV that a spreadsheet takes for text."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, TextIO

_COLUMNS = ("n", "time", "type", "session_id", "run_id", "agent_id", "tool", "by", "data", "hash")
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # some locales take the wide forms too


def write_jsonl(records: Iterable[Mapping[str, Any]], file: TextIO) -> int:
    """Write each record as it is stored, so that its hash still holds. Return how many."""
    count = 0
    for record in records:
        file.write(json.dumps(record, separators=(",", ":")) + "\n")
        count += 1
    return count


def write_csv(records: Iterable[Mapping[str, Any]], file: TextIO) -> int:
    """Write a header, and a row for each record. Return how many."""
    table = csv.writer(file, quoting=csv.QUOTE_ALL)
    table.writerow(_COLUMNS)
    count = 0
    for record in records:
        row = {**record, "time": iso_time(record["time"]), "data": json.dumps(record["data"])}
        table.writerow(_cell(row[name]) for name in _COLUMNS)
        count += 1
    return count


def iso_time(seconds: float) -> str:
    """A Unix time in ISO 8601, in UTC."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def _cell(value: object) -> str:
    text = "" if value is None else str(value)
    if not text.isprintable():
        text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return "'" + text if text.lstrip().startswith(_FORMULA_STARTS) else text

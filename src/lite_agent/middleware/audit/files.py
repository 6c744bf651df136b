"""Finding and reading a log's files. Readers take no lock, so they work on a read-only copy."""

from __future__ import annotations

import os
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from lite_agent.core import ConfigError
from lite_agent.middleware.audit.chain import bare, is_torn
from lite_agent.strategies.checkpointers import disk

_ROTATION_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Line:
    """A line that is not blank, and where it stands. Only the log's last can be `torn`."""

    path: Path
    number: int
    text: bytes
    torn: bool = False


def located(path: str | os.PathLike[str]) -> Path:
    """The one name of a log, whatever the working directory or the links that lead to it."""
    found = Path(os.path.realpath(disk.absolute(path, "An audit log")))
    if os.path.exists(found) and not os.path.isfile(found):
        raise ConfigError(f"An audit log is a regular file, and {found} is not.")
    return found


def rotated_name(path: Path, number: int) -> Path:
    """Where the log's file of this number goes when it is full."""
    return path.with_name(f"{path.name}.{number:06}")


def rotated(path: Path) -> list[Path]:
    """The full files, oldest first."""
    names = os.listdir(path.parent) if path.parent.is_dir() else []
    ends = {name: name.rpartition(".")[2] for name in names}
    numbers = [
        int(end)
        for name, end in ends.items()
        if end.isdecimal() and rotated_name(path, int(end)).name == name
    ]
    return [rotated_name(path, number) for number in sorted(numbers)]


def is_gone(path: Path) -> bool:
    """Whether the current file is absent for longer than a writer is between two files."""
    if not path.exists():
        time.sleep(_ROTATION_SECONDS)
    return not path.exists()


def lines(path: Path) -> Generator[Line, None, None]:
    """Every line of a log, oldest first. A rotation meanwhile skips and repeats none."""
    with ExitStack() as stack:
        try:
            current = stack.enter_context(path.open("rb"))
        except FileNotFoundError:
            current = None
        full = rotated(path)
        if current is None and not full:
            raise ConfigError(f"There is no audit log at {path}.")
        for older in full:
            with older.open("rb") as file:
                if current and os.path.sameopenfile(file.fileno(), current.fileno()):
                    break
                yield from _lines_of(older, file, may_tear=False)
        if current:
            yield from _lines_of(path, current, may_tear=True)


def _lines_of(path: Path, file: BinaryIO, *, may_tear: bool) -> Iterator[Line]:
    for number, raw in enumerate(file, 1):
        ended = raw.endswith(b"\n")
        if text := bare(raw):
            yield Line(path, number, text, may_tear and not ended and is_torn(text))
        if not ended:  # what is appended now is the rest of this line, not another
            return


def tail(file: BinaryIO) -> tuple[bytes, bytes]:
    """A file's last line that is neither blank nor torn, and the torn one after it, if any."""
    torn = b""
    for _, raw in disk.lines_backwards(file):
        if not (text := bare(raw)):
            continue
        if raw.endswith(b"\n") or not is_torn(text):
            return text, torn
        torn = raw
    return b"", torn


def last_rotated_line(path: Path) -> bytes:
    """The line that a log ends with while its current file has none."""
    for older in reversed(rotated(path)):
        with older.open("rb") as file:
            if line := tail(file)[0]:
                return line
    return b""

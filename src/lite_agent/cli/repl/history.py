"""The prompts that were typed, for the arrow keys: a line of JSON each, in a private file."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.history import History

_RECALLED = 1 << 20  # bytes, from the end


class PrivateHistory(History):
    """A file that cannot be read or written costs the history, and nothing else."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def load_history_strings(self) -> Iterator[str]:
        """Newest first. A torn line, or one of another version, is passed over."""
        lines = []
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _RECALLED))
            lines = file.read().splitlines()
        for line in reversed(lines):
            with suppress(ValueError, RecursionError):
                match json.loads(line):
                    case {"v": 1, "text": str(text)}:
                        yield text

    def store_string(self, string: str) -> None:
        """As in a shell, a line that begins with a space is not kept."""
        if string.startswith(" "):
            return
        with suppress(OSError):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(self._path, "a+b", 0, opener=_private) as file:
                self._path.chmod(0o600)
                line = json.dumps({"v": 1, "text": string}).encode() + b"\n"
                file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
                is_torn = file.read(1) not in (b"", b"\n")
                file.write(b"\n" + line if is_torn else line)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)

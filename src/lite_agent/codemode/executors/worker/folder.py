"""The working folder of the model's programs."""

import base64
import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

MAX_LISTED = 5000

Listing: TypeAlias = dict[Path, tuple[int, int]]
"""The size of each file, and when it was written."""


class Folder:
    """Becomes the current folder: that which is already, or else a new one for `scratch` files."""

    def __init__(self, *, scratch: bool, max_bytes: int) -> None:
        self._scratch, self._max_bytes = scratch, max_bytes
        self._path = Path(tempfile.mkdtemp() if scratch else os.getcwd())
        os.chdir(self._path)

    def listing(self) -> Listing:
        """The regular files, but for those of hidden folders and caches."""
        found = {}
        for path in itertools.islice(self._walk(), MAX_LISTED):
            with contextlib.suppress(OSError):
                if path.is_file() and not path.is_symlink():
                    found[path] = path.stat().st_size, path.stat().st_mtime_ns
        return found

    def changed(self, before: Listing) -> list[Any]:
        """The name, size and content of each file written since. Contents fit in `max_bytes`."""
        files, room = [], self._max_bytes
        for path, (size, written) in self.listing().items():
            if before.get(path) != (size, written):
                with contextlib.suppress(OSError):
                    content = base64.b64encode(path.read_bytes()).decode() if size <= room else None
                    room -= size if content else 0
                    files.append([str(path.relative_to(self._path)), size, content])
        return files

    def saved(self) -> dict[str, bytes]:
        """The files that would be lost with this process."""
        paths = self.listing() if self._scratch else {}
        return {str(it.relative_to(self._path)): it.read_bytes() for it in paths}

    def restore(self, files: dict[str, bytes]) -> None:
        """Write what `saved` gave."""
        for name, content in files.items():
            path = self._path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)

    def _walk(self) -> Iterator[Path]:
        skipped = (".", "__pycache__", "node_modules")
        for folder, below, names in os.walk(self._path):
            below[:] = [it for it in below if not it.startswith(skipped)]
            yield from (Path(folder, name) for name in sorted(names))

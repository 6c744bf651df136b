"""What a Monty program has for an operating system: a recorded clock, and files in memory."""

from __future__ import annotations

import errno
import time
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import PurePosixPath
from random import Random
from typing import Any

from pydantic_monty import MemoryFile, OSAccess

from lite_agent.codemode.executor import MAX_FILE_BYTES, MAX_READINGS, File, Program

_MAX_RANDOM_BYTES = 2**20
_DISK_BYTES = 4 * MAX_FILE_BYTES
_MAX_ENTRIES = 10_000
_CREATING = ("open", "Path.mkdir", "Path.create_exclusive", "Path.write_", "Path.append_")


class VirtualOS:
    """Nothing here touches the host's files or environment. `files` is what `saved` gave."""

    def __init__(self, files: Mapping[str, str] | None = None) -> None:
        kept = [MemoryFile(path, b64decode(it)) for path, it in (files or {}).items()]
        self._disk = OSAccess(kept, max_total_file_bytes=_DISK_BYTES)
        self._folders = 0
        self.begin(Program(""))

    def begin(self, program: Program) -> None:
        """Get ready for a program."""
        self._seed, self._draws = program.seed, 0
        self._recorded = deque(program.readings)
        self._room = MAX_READINGS - len(program.readings)
        self._readings: list[float] = []
        self._before: dict[str, bytes] | None = None

    def answer(self, name: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> object:
        """Serve a call to the system, or raise `NotImplementedError`."""
        match name:
            case "time.time":
                return self._now()
            case "date.today":
                return datetime.fromtimestamp(self._now(), UTC).date()
            case "datetime.now":
                now = datetime.fromtimestamp(self._now(), arguments[0] or UTC)
                return now if arguments[0] else now.replace(tzinfo=None)
            case "os.urandom":
                if arguments[0] > _MAX_RANDOM_BYTES:
                    raise ValueError("os.urandom gives at most 1 MiB.")
                self._draws += 1
                return Random(f"{self._seed} {self._draws}").randbytes(arguments[0])
            case "os.environ":
                return {}
            case "os.getenv":
                return arguments[1]
        if name != "open" and not name.startswith("Path."):
            raise NotImplementedError(name)
        if self._before is None:
            self._before = self._contents()
        if name == "Path.mkdir":
            self._folders += len(arguments[0].parts) - 1
        if name.startswith(_CREATING) and len(self._disk.files) + self._folders > _MAX_ENTRIES:
            raise OSError(errno.ENOSPC, f"More than {_MAX_ENTRIES:,} files and folders")
        return self._disk.dispatch(name, arguments, keywords)

    def _now(self) -> float:
        if self._recorded:
            return self._recorded.popleft()
        now = time.time()
        if self._room > 0:
            self._room -= 1
            self._readings.append(now)
        return now

    def take_readings(self) -> list[float]:
        """The new readings of the clock since this was last called."""
        readings, self._readings = self._readings, []
        return readings

    def changed_files(self) -> list[File]:
        """What the program has written."""
        if self._before is None:
            return []
        files, room = [], MAX_FILE_BYTES
        for path, content in self._contents().items():
            if self._before.get(path) != content:
                fits = len(content) <= room
                room -= len(content) if fits else 0
                files.append(File(path.lstrip("/"), len(content), content if fits else None))
        return files

    def saved(self) -> dict[str, str]:
        """The files, as JSON data."""
        return {path: b64encode(content).decode() for path, content in self._contents().items()}

    def _contents(self) -> dict[str, bytes]:
        """A file's own `path` does not follow a rename, so this walks the folders."""
        contents, ahead = {}, [PurePosixPath("/")]
        while ahead:
            if self._disk.path_is_dir(path := ahead.pop()):
                ahead += [path / it for it in sorted(self._disk.path_iterdir(path), reverse=True)]
            else:
                contents[str(path)] = self._disk.path_read_bytes(path)
        return contents

"""Adding records to a log that others add to as well.

Invariants:
- Nothing is remembered between appends. Each takes the lock and reads the end of the chain from
  the disk, so any number of writers make one chain.
- Only a record that this writer could have sealed is built upon.
- A torn line is replaced by a longer record that holds it, in one write. A crash in that write
  leaves a torn line again.
"""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from lite_agent.middleware.audit import chain, files
from lite_agent.middleware.audit.chain import Link
from lite_agent.strategies.checkpointers import disk
from lite_agent.strategies.checkpointers.lockfile import LockFile


def note(kind: str, **data: object) -> dict[str, Any]:
    """A record about the log itself."""
    nobody = dict.fromkeys(("session_id", "run_id", "agent_id", "tool", "by"))
    return {"time": time.time(), "type": kind, **nobody, "data": data}


def append(
    path: Path, records: Iterable[Mapping[str, Any]], key: bytes | None, max_bytes: int | None
) -> None:
    """Chain records to the log, and return once the disk has them."""
    waiting = deque(records)
    with LockFile(path.with_name(f"{path.name}.lock")):
        while waiting:
            with open(path, "r+b", opener=_creating) as file:
                last = _resume(path, file, key, waiting)
                is_new = last.line == 0
                while waiting:
                    line, last = chain.seal(waiting.popleft(), last, key)
                    file.write(line + b"\n")
                    if max_bytes and file.tell() >= max_bytes:
                        break
                file.flush()
                disk.sync(file.fileno())
                is_full = bool(max_bytes and file.tell() >= max_bytes)
            if is_full:
                _rotate(path, last.file)
            if is_new or is_full:
                disk.sync_folder(path.parent)


def _creating(path: str, flags: int) -> int:
    return disk.private(path, flags | os.O_CREAT)


def _resume(
    path: Path, file: BinaryIO, key: bytes | None, waiting: deque[Mapping[str, Any]]
) -> Link:
    """Find the last record, and leave the file where the next one goes."""
    line, torn = files.tail(file)
    if line:
        last = _trusted(line, key)
    elif line := files.last_rotated_line(path):
        last = _trusted(line, key)
        last = replace(last, file=last.file + 1, line=0)
    else:
        last = Link()
    end = file.seek(-len(torn), os.SEEK_END)
    if torn:
        waiting.appendleft(note("log_recovered", torn=torn.decode("latin-1")))
    elif end:
        file.seek(end - 1)
        if file.read(1) != b"\n":
            file.write(b"\n")
    return last


def _trusted(line: bytes, key: bytes | None) -> Link:
    link = chain.link_of(line)
    if link is None or link.version != chain.VERSION:
        raise ValueError(f"its last line is not an audit record of version {chain.VERSION}")
    if link.alg != chain.algorithm(key):
        began = "without" if key else "with"
        raise ValueError(f"it was begun {began} a key; keep to that, or begin another log")
    if not chain.is_sealed(line, link, key):
        raise ValueError("its last line was edited" + (", or has another key" if key else ""))
    return link


def _rotate(path: Path, number: int) -> None:
    full = files.rotated_name(path, number)
    if full.exists():
        raise FileExistsError(f"it is full, and {full} is in the way")
    path.rename(full)
    os.close(_creating(str(path), os.O_WRONLY))

"""Locks of the operating system that are files only while they are held.

Invariants:
- The holder removes the file before it lets go. So whoever gets the lock checks that the path
  still leads to the file that it locked, and tries again if not.
- A file that a killed holder left is not locked, and means nothing.
- A forked child holds none of its parent's locks.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lite_agent.strategies import forks
from lite_agent.strategies.checkpointers.contract import WAIT_SECONDS, busy, failures, id_digest


class LockFile:
    """A lock between threads as well as processes. Each user makes its own for the same path.

    Taking it creates its folder. That and the file are for their owner alone.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None

    def take(self) -> bool:
        """Take the lock, if it is free."""
        from filelock import lock_descriptor

        while True:
            descriptor, taken = self._open(), False
            try:
                if not lock_descriptor(descriptor, blocking=False):
                    return False
                if taken := self._is_at_path(descriptor):
                    return True
            finally:
                if not taken:
                    self._close()

    def wait(self, seconds: float = WAIT_SECONDS) -> None:
        """Take the lock once it is free."""
        deadline, pause = time.monotonic() + seconds, 0.0002
        while not self.take():
            if time.monotonic() > deadline:
                raise TimeoutError(f"another writer has held {self._path} for {seconds:.0f} s")
            time.sleep(pause)
            pause = min(pause * 2, 0.01)

    def release(self) -> None:
        """Let go, if this process holds the lock."""
        if self._descriptor is None:
            return
        with suppress(OSError):
            if os.name == "posix" and self._is_at_path(self._descriptor):
                self._path.unlink()
        self._close()
        if os.name != "posix":  # Windows removes only a file that nobody has open
            with suppress(OSError):
                self._path.unlink()

    def __enter__(self) -> None:
        self.wait()

    def __exit__(self, *exception: object) -> None:
        self.release()

    def before_fork(self) -> None:
        """The parent keeps the lock."""

    def after_fork(self) -> None:
        """The child does not."""
        self._close()

    def _open(self) -> int:
        _make_folder(self._path.parent)
        with forks.guard:
            forks.watch(self)
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
            return self._descriptor

    def _close(self) -> None:
        with forks.guard:
            if self._descriptor is not None:
                descriptor, self._descriptor = self._descriptor, None
                os.close(descriptor)

    def _is_at_path(self, descriptor: int) -> bool:
        try:
            return os.path.samestat(os.fstat(descriptor), self._path.stat())
        except FileNotFoundError:
            return False


@contextmanager
def session_lock(folder: Path, session_id: str) -> Iterator[None]:
    """Hold a session, or raise `SessionBusyError`."""
    lock = LockFile(folder / f"{id_digest(session_id).hex()}.run")
    with failures(f"lock session {session_id!r}", folder):
        if not lock.take():
            raise busy(session_id)
    try:
        yield
    finally:
        lock.release()


def _make_folder(folder: Path) -> None:
    """`mkdir(parents=True)` would not give the parents the mode. What exists stays as it is."""
    if not folder.is_dir():
        if not folder.parent.exists():
            _make_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)

"""Private files and folders, and locks that are files only while they are held."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lite_agent.core import ConfigError
from lite_agent.strategies import forks
from lite_agent.strategies.checkpointers.contract import WAIT_SECONDS, busy, failures, id_digest


def absolute(path: str | os.PathLike[str]) -> Path:
    """A path that a later change of the working directory does not move."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise ConfigError(f"A checkpointer needs a path, not {path!r}.")
    if url := re.match(r"[A-Za-z][\w+.-]+://", os.fsdecode(path)):  # the rest may hold a password
        raise ConfigError(f"This checkpointer needs a path, not a {url[0]} URL.")
    return Path(os.path.expanduser(os.fsdecode(path))).absolute()


def make_folder(folder: Path) -> None:
    """Create a folder and its parents, for their owner alone. Those that exist stay as they are."""
    if not folder.is_dir():
        if not folder.parent.exists():
            make_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


def private(path: str | Path, flags: int) -> int:
    """An `opener` of files for their owner alone."""
    return os.open(path, flags, 0o600)


def sync(descriptor: int) -> None:
    """Wait until the disk has what was written."""
    with suppress(ImportError, AttributeError, OSError):
        import fcntl

        # On macOS, fsync stops at the drive's cache.
        fcntl.fcntl(descriptor, getattr(fcntl, "F_FULLFSYNC"))  # noqa: B009
        return
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    """Wait until the disk has the names in a folder."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)


class LockFile:
    """A lock of the operating system, between threads as well as processes.

    The holder removes the file before it lets go. So whoever gets the lock has to check that the
    path still leads to the file that it locked.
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

    def wait(self) -> None:
        """Take the lock once it is free."""
        deadline, pause = time.monotonic() + WAIT_SECONDS, 0.0002
        while not self.take():
            if time.monotonic() > deadline:
                raise TimeoutError(f"another writer has held {self._path} for {WAIT_SECONDS:g} s")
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
        make_folder(self._path.parent)
        with forks.guard:
            forks.watch(self)
            self._descriptor = private(self._path, os.O_RDWR | os.O_CREAT)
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

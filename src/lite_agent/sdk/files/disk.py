"""Blocking access to files by their names in a workspace.

Names are opened a folder at a time and through no link, so a link that a running command swaps in
after a path was checked makes the operation fail, and does not lead it elsewhere.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader

from lite_agent.sdk.files.errors import FileError
from lite_agent.strategies.atomic import write_atomically

_CHUNK = 1 << 20


@contextmanager
def folder(root: str, name: str, *, create: bool = False) -> Iterator[int]:
    """A descriptor of a folder."""
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for segment in filter(None, name.split("/")):
            if create:
                with suppress(FileExistsError):
                    os.mkdir(segment, dir_fd=descriptor)
            flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
            outer, descriptor = descriptor, os.open(segment, flags, dir_fd=descriptor)
            os.close(outer)
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def parent(root: str, name: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
    """A descriptor of the folder that holds a name, and the name's last segment."""
    above, _, last = name.rpartition("/")
    with folder(root, above, create=create) as descriptor:
        yield descriptor, last or "."


def status(root: str, name: str) -> os.stat_result | None:
    """What is there, without following a link. None if nothing is."""
    try:
        with parent(root, name) as (descriptor, last):
            return os.lstat(last, dir_fd=descriptor)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise


def require_regular(name: str, found: os.stat_result) -> None:
    """Refuse a folder, and what could block or never end."""
    if stat.S_ISDIR(found.st_mode):
        raise FileError(f"{name or '.'!r} is a folder, not a file.")
    if not stat.S_ISREG(found.st_mode):
        raise FileError(f"{name!r} is not a regular file, but a pipe, a socket or a device.")


def open_regular(root: str, name: str) -> BufferedReader:
    """Open a regular file to read it."""
    with parent(root, name) as (descriptor, last):
        require_regular(name, os.lstat(last, dir_fd=descriptor))  # opening a device can act on it
        opened = os.open(last, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
    try:
        require_regular(name, os.fstat(opened))
    except FileError:
        os.close(opened)
        raise
    return open(opened, "rb")


def chunks(file: BufferedReader) -> Iterator[bytes]:
    """The rest of a file, in pieces."""
    return iter(lambda: file.read(_CHUNK), b"")


def replace(
    root: str, name: str, content: Iterable[bytes], mode: int | None, draft: str | None = None
) -> None:
    """Write a file with `write_atomically`, and make the folders that lead to it."""
    with parent(root, name, create=True) as (descriptor, last):
        write_atomically(last, content, mode, draft=draft, dir_fd=descriptor)


def remove(root: str, name: str) -> None:
    """Delete a file or a link."""
    with parent(root, name) as (descriptor, last):
        os.unlink(last, dir_fd=descriptor)


def remove_empty(root: str, folders: Iterable[str]) -> None:
    """Delete those of the folders that hold nothing else."""
    for name in sorted(folders, reverse=True):
        with suppress(OSError), parent(root, name) as (descriptor, last):
            os.rmdir(last, dir_fd=descriptor)

"""Writing a file so that a reader, or a crash, finds either the old content or the new."""

from __future__ import annotations

import os
import secrets
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from lite_agent.strategies.checkpointers.disk import sync, sync_folder


def write_atomically(
    path: str | os.PathLike[str],
    content: Iterable[bytes],
    mode: int | None,
    *,
    draft: str | None = None,
    dir_fd: int | None = None,
) -> None:
    """Write a new file named `draft` beside `path`, and then move it there.

    The old file's owner, access list and extended attributes are kept where that is allowed. With
    no `mode`, the umask decides. With `dir_fd`, `path` is a name in that folder.
    """
    folder = os.path.dirname(path)
    draft = os.path.join(folder, draft or f".lite-agent-{secrets.token_hex(8)}.tmp")

    def create(name: str, flags: int) -> int:
        return os.open(name, flags, 0o666 if mode is None else 0o600, dir_fd=dir_fd)

    with open(draft, "xb", opener=create) as file:
        try:
            file.writelines(content)
            file.flush()
            if os.name == "posix":
                with suppress(OSError):  # it is new, or this user cannot give files away
                    old = os.lstat(path, dir_fd=dir_fd)
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                _copy_attributes(path, dir_fd, file.fileno())
                if mode is not None:
                    os.fchmod(file.fileno(), mode)
            sync(file.fileno())
            file.close()  # Windows moves no open file
            os.replace(draft, path, src_dir_fd=dir_fd, dst_dir_fd=dir_fd)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft, dir_fd=dir_fd)
            raise
    with suppress(OSError):  # not every file system can sync a folder
        if dir_fd is None:
            sync_folder(Path(folder))
        else:
            sync(dir_fd)


def _copy_attributes(path: str | os.PathLike[str], dir_fd: int | None, target: int) -> None:
    """Without its access list, a file's group would get the rights of the list's mask."""
    if sys.platform != "linux":
        return
    source = path if dir_fd is None else f"/proc/self/fd/{dir_fd}/{os.fspath(path)}"
    with suppress(OSError):
        for name in os.listxattr(source, follow_symlinks=False):
            if name.startswith(("user.", "system.posix_acl")):
                os.setxattr(target, name, os.getxattr(source, name, follow_symlinks=False))

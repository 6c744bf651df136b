"""Empty folders that stand where a denied path does not exist, so that it can be mounted over.

Removing one would undo the mount in every sandbox that uses it, in any process. So each user holds
a shared lock on it, and the last one removes it. Its mode marks it, which lets any later command
clear one that a crash left.
"""

from __future__ import annotations

import os
import stat
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from lite_agent.strategies.sandboxes.errors import SandboxError

_MARK = stat.S_IFDIR | stat.S_ISVTX | 0o700
_ATTEMPTS = 200


def hold(path: Path, stack: ExitStack) -> bool:
    """See that something is at `path` until `stack` closes. False if nothing can be made there."""
    import fcntl

    for _ in range(_ATTEMPTS):
        try:
            os.mkdir(path, stat.S_IMODE(_MARK))
        except FileExistsError:
            pass
        except OSError:
            return False
        with suppress(FileNotFoundError, BlockingIOError), ExitStack() as attempt:
            if os.lstat(path).st_mode & ~stat.S_ISGID != _MARK:
                return True
            folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            attempt.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(folder), os.lstat(path)):
                attempt.callback(_release, path, folder)
                stack.push(attempt.pop_all())
                return True
        time.sleep(0.001)  # its last user is removing it just now
    raise SandboxError(f"{path} cannot be protected: another process keeps it locked.")


def _release(path: Path, folder: int) -> None:
    import fcntl

    fcntl.flock(folder, fcntl.LOCK_UN)
    with suppress(OSError):
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.listdir(folder):  # it has become a real folder
            os.fchmod(folder, path.parent.stat().st_mode & 0o2755)
        elif os.path.samestat(os.fstat(folder), os.lstat(path)):
            path.rmdir()

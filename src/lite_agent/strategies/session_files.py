"""Files outside a session's log that are deleted with it, such as copies for undo.

Each log has a folder of symbolic links to its files, in the user's folder. The log itself names
none, so an imported one cannot have a file deleted. A *shared* file never changes: forks hold it
too, and it goes with the last session that does. These functions block.
"""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from lite_agent.strategies.home import home

_SHARED = ".shared"


def hashed(name: str) -> str:
    """Any text, as the name of a file."""
    return sha256(name.encode(errors="surrogatepass")).hexdigest()[:32]


def links_folder() -> Path:
    """Where the links of all sessions are."""
    return home() / "session-files-v1"


def attach(log_id: str, file: Path, *, shared: bool = False) -> None:
    """Have a file deleted with a session. Call it before the file is made."""
    file = file.absolute()
    link = links_folder() / hashed(log_id) / (hashed(str(file)) + (_SHARED if shared else ""))
    if shared and file.exists() and link.name not in _held():
        return  # an earlier release kept it, for sessions that are not known here
    for folder in (home(), links_folder(), link.parent):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(file)


def share(log_id: str, fork_log_id: str) -> None:
    """Give a fork the shared files of its original."""
    folder = links_folder() / hashed(fork_log_id)
    for link in (links_folder() / hashed(log_id)).glob(f"*{_SHARED}"):
        folder.mkdir(0o700, exist_ok=True)
        (folder / link.name).symlink_to(link.readlink())


def discard(log_id: str) -> None:
    """Delete a session's files, but for those that another session holds."""
    folder = links_folder() / hashed(log_id)
    if not os.path.isdir(folder):
        return
    links = list(folder.iterdir())
    kept = _held(besides=folder) if any(it.suffix == _SHARED for it in links) else set()
    for link in links:
        if link.name not in kept:
            link.readlink().unlink(missing_ok=True)
    shutil.rmtree(folder)


def _held(besides: Path | None = None) -> set[str]:
    folders = (it for it in links_folder().glob("*") if it != besides)
    return {link.name for folder in folders for link in folder.glob(f"*{_SHARED}")}

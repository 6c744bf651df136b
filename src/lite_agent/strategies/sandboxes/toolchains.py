"""What programs on `PATH` need of a home folder that is otherwise hidden.

A program's installation is shown by its usual folders and never whole, since `~/project/bin` on
`PATH` must not show `~/project/.env`. Commands can plant links where they can write, so from there
only a link to a Python is followed: that is how a virtual environment finds its interpreter.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

_INSTALLED = (
    *("lib", "lib64", "libexec", "include", "share", "pyvenv.cfg", "conda-meta", "ssl"),
    *("x86_64-conda-linux-gnu", "aarch64-conda-linux-gnu"),
)
# Where a language or a version manager keeps the rest, by its folder on `PATH`.
_BESIDE = {
    ".cargo/bin": (".rustup", ".cargo/registry", ".cargo/git"),
    "go/bin": ("go/pkg",),
    ".asdf/shims": (".asdf", ".tool-versions"),
    ".local/share/mise/shims": (".local/share/mise",),
    ".volta/bin": (".volta",),
    **{f"{it}/shims": (it,) for it in (".pyenv", ".rbenv", ".nodenv", ".goenv")},
}
_GIT = (".gitconfig", ".gitignore", ".gitignore_global", ".config/git/config", ".config/git/ignore")
_LOGIN = re.compile(rb"https?://[^/\s]+@|(?:token|pass|password|secret|header) *=", re.IGNORECASE)
_OF_LANGUAGE = {"go": ("pkg", "src", "go.env", "VERSION"), "java": ("conf", "release")}


def toolchains(
    search_path: str, workdir: Path, homes: Sequence[Path], is_steered: Callable[[Path], bool]
) -> list[Path]:
    """The paths to show. `is_steered` says whether a command can change where a path leads."""
    listed = [*search_path.split(os.pathsep), os.path.dirname(sys.executable)]
    ahead = [Path(it) for it in listed if os.path.isabs(it)]
    ahead += [workdir / name / "bin" for name in (".venv", "venv")]
    shown = [it for home in homes for it in _git_settings(home)]
    visited: set[Path] = set()
    while ahead:
        folder = ahead.pop()
        if folder in visited or folder in homes or not os.path.isdir(folder):
            continue
        visited.add(folder)
        steered = is_steered(folder)
        home = next((it for it in homes if _real(folder).is_relative_to(it)), None)
        if home and not steered:
            shown += _installation(folder, home)
        for program in (
            _linked_programs(folder, "python" if steered else "") if home or steered else ()
        ):
            if program.parent.name == "bin":
                ahead.append(program.parent)
            elif not steered and not is_steered(program):
                shown.append(program)
    return shown


def _git_settings(home: Path) -> Iterator[Path]:
    """Without them a commit has no author, and takes in files that the user ignores everywhere."""
    for file in (home / it for it in _GIT):
        with suppress(OSError):
            if file.is_file() and not (file.name.endswith("config") and _has_login(file)):
                yield file


def _has_login(config: Path) -> bool:
    return bool(_LOGIN.search(config.read_bytes()))


def _installation(folder: Path, home: Path) -> list[Path]:
    name, prefix = _real(folder).relative_to(home).as_posix(), folder.parent
    found = [folder, *(home / it for it in _BESIDE.get(name, ()))]
    if name == ".local/bin":  # `.local/share` holds the data of all applications
        return [*found, prefix / "lib"]
    if folder.name != "bin" or name == "bin":
        return found
    own = [
        it
        for program, names in _OF_LANGUAGE.items()
        if os.path.exists(folder / program)
        for it in names
    ]
    return [*found, *(prefix / it for it in (*_INSTALLED, *own))]


def _linked_programs(folder: Path, start: str) -> Iterator[Path]:
    """The programs that a folder's links lead to, by the next link and in the end."""
    with suppress(OSError), os.scandir(folder) as entries:
        for link in (Path(it) for it in entries if it.is_symlink() and it.name.startswith(start)):
            real = _real(link)
            if real.name.startswith(start) and os.path.isfile(real) and os.access(real, os.X_OK):
                step = Path(os.path.normpath(folder / link.readlink()))
                yield from [real, step] if _real(step) == real else [real]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))

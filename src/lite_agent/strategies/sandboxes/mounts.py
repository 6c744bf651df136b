"""The file system that bubblewrap builds.

A path gets the access of the nearest mount at or above it, and mounts are made parents first. A
mount point cannot be renamed or removed, so each writable folder above a denied path is made one.
"""

from __future__ import annotations

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from lite_agent.strategies.sandboxes.paths import Paths, within
from lite_agent.strategies.sandboxes.placeholders import hold

_Kind = Literal["read", "write", "hidden", "scratch", "empty", "dev", "proc"]
_ROOT = Path("/")
_PRIVATE = ("/tmp", "/var/tmp", "/run", "/var/run")  # where the host's sockets are


class Mounts:
    """Plans the mounts for one command. `stack` keeps their placeholders."""

    def __init__(self, paths: Paths, stack: ExitStack) -> None:
        self._paths = paths
        self._stack = stack
        self._kinds: dict[Path, _Kind] = {_ROOT: "empty"}
        private = {Path(os.path.realpath(it)) for it in _PRIVATE if os.path.isdir(it)}
        self._kinds |= dict.fromkeys(private, "scratch")
        self._kinds |= {Path("/dev"): "dev", Path("/proc"): "proc"}
        for path in sorted({*paths.readable, *paths.homes}):
            if path not in paths.homes:
                self._allow(path, "write" if path in paths.writable else "read")
            elif self.shows(path):
                self._kinds[path] = "empty"
        for path in paths.protected:
            self._deny(path, "read")
        for path in paths.hidden:
            self._deny(path, "hidden")

    def shows(self, path: Path) -> bool:
        """Whether the host's file at `path` is seen in the sandbox."""
        return self._kind(path) in ("read", "write")

    def arguments(self) -> list[str]:
        """The plan, as bubblewrap's options."""
        options: list[str] = []
        sealed: list[str] = []
        for path, kind in sorted(self._kinds.items()):
            name = str(path)
            match kind:
                case "read" | "write":
                    options += ["--bind" if kind == "write" else "--ro-bind", name, name]
                case "hidden" if not os.path.isdir(path):
                    options += ["--ro-bind", os.devnull, name]  # a device cannot be opened there
                case "hidden":
                    options += ["--perms", "0000", "--tmpfs", name]
                case "dev" | "proc":
                    options += [f"--{kind}", name]
                case _ if path != _ROOT:
                    options += ["--tmpfs", name]
            # Root needs no capability to change the kernel's settings under /proc.
            if kind in ("empty", "proc") or (kind == "hidden" and os.path.isdir(path)):
                sealed += ["--remount-ro", name]
        for link in self._paths.links:
            if self._kind(link) in ("empty", "scratch"):
                options += ["--symlink", os.readlink(link), str(link)]
        return options + sealed

    def _mount_of(self, path: Path) -> Path:
        return next(it for it in (path, *path.parents) if it in self._kinds)

    def _kind(self, path: Path) -> _Kind:
        return self._kinds[self._mount_of(path)]

    def _allow(self, path: Path, kind: _Kind) -> None:
        mount = self._mount_of(path)
        if self._kinds[mount] in (kind, "write") or within(path, [Path("/proc")]):
            return
        if self._kinds[mount] == "dev" and not within(path, [Path("/dev/shm")]):
            return
        if self._kinds[mount] == "scratch" and mount not in (path, path.parent):
            # A write beside the workspace should fail, not seem to work and then be lost.
            self._kinds[mount / path.relative_to(mount).parts[0]] = "empty"
        self._kinds[path] = kind

    def _deny(self, path: Path, kind: _Kind) -> None:
        for step in (*reversed(path.parents), path):
            if step == _ROOT or self._kind(step.parent) != "write" or self._kind(step) != "write":
                continue
            if not os.path.isdir(step.parent):
                break  # a file is in the way, and as a mount point it stays there
            if not hold(step, self._stack):
                # The command might manage what we could not, so its parent is closed instead.
                self._kinds[step.parent] = "read"
                break
            self._kinds[step] = "write"
        exposed = ("read", "write", "dev", "proc") if kind == "hidden" else ("write",)
        if os.path.exists(path) and self._kind(path) in exposed:
            self._kinds[path] = kind

"""What the sandboxes that ship have in common: the folder, the environment and the limits."""

from __future__ import annotations

import copy
import os
import sys
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

from lite_agent.core import Command, ConfigError
from lite_agent.strategies.sandboxes.errors import SandboxError
from lite_agent.strategies.sandboxes.programs import program
from lite_agent.strategies.sandboxes.settings import LIMITS, SandboxSettings, StrPath

_HARMLESS = ("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TZ", "LANG", "LANGUAGE", "LC_*")


class BaseSandbox:
    """A sandbox that follows `SandboxSettings`."""

    def __init__(self, settings: SandboxSettings | None = None) -> None:
        if not isinstance(settings, SandboxSettings | None):
            raise ConfigError(f"A sandbox takes SandboxSettings(...), not {settings!r}.")
        self._settings = settings or SandboxSettings()

    @property
    def settings(self) -> SandboxSettings:
        """What commands may do."""
        return self._settings

    @property
    def permits_effects(self) -> bool:
        """Whether a command can leave a trace: it has somewhere to write, or the network."""
        return bool(self.settings.allow_write or self.settings.allow_domains)

    @property
    def unenforced_limits(self) -> tuple[str, ...]:
        """The names of the limits that are set, but that this system will not hold us to."""
        lax = {
            "memory_bytes": sys.platform != "linux",
            "max_processes": os.name != "posix" or os.getuid() == 0,
        }
        return tuple(name for name in lax if lax[name] and getattr(self.settings, name))

    def denying(self, *, read: Sequence[StrPath] = (), write: Sequence[StrPath] = ()) -> Self:
        """A sandbox like this one, with more denied paths."""
        derived = copy.copy(self)
        derived._settings = self.settings.denying(read=read, write=write)
        return derived

    def check(self) -> None:
        """Raise `SandboxError` if the sandbox does not work here. This blocks for a moment."""

    def _cwd(self, command: Command) -> Path:
        cwd = Path(os.path.realpath(Path(self.settings.workdir, command.cwd or "")))
        if not os.path.isdir(cwd):
            raise SandboxError(f"The command's folder {cwd} does not exist.")
        return cwd

    def _environment(self, command: Command) -> dict[str, str]:
        """What the caller set stays. What is merely this process's stays only if it is listed."""
        passed = (*_HARMLESS, *self.settings.pass_env)
        given = os.environ if command.env is None else command.env
        own = {name: value for name, value in given.items() if os.environ.get(name) != value}
        kept = {name: given[name] for name in given if any(fnmatchcase(name, it) for it in passed)}
        return {**kept, **self.settings.env, **own}

    def _launched(self, argv: Sequence[str], *options: str) -> tuple[str, ...]:
        """`argv` behind the launcher, if there are limits to set or `options` to follow."""
        limits = {limit: getattr(self.settings, name) for name, limit in LIMITS.items()}
        if sys.platform != "linux":
            del limits["RLIMIT_DATA"]
        options += tuple(f"{limit}={value}" for limit, value in limits.items() if value)
        return (*program("launcher"), *options, "--", *argv) if options else tuple(argv)

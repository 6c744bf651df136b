"""What a confined command may do."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from lite_agent.core import ConfigError
from lite_agent.strategies.sandboxes.domains import Domains

StrPath = str | os.PathLike[str]

LIMITS = {
    "cpu_seconds": "RLIMIT_CPU",
    "memory_bytes": "RLIMIT_DATA",
    "max_processes": "RLIMIT_NPROC",
}
"""The resource limit behind each setting."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SandboxSettings:
    """What a confined command may do. A denial beats an allowance.

    Paths name files or folders, count from `workdir`, and are made absolute at once.
    """

    workdir: StrPath = "."
    allow_read: Sequence[StrPath] = ("/",)
    """The system's folders, `workdir` and what is writable can be read in any case.

    A folder above the home folder shows only the toolchains in it: list `~`, or paths in it.
    """
    deny_read: Sequence[StrPath] = ()
    """These cannot be written either."""
    allow_write: Sequence[StrPath] = (".",)
    deny_write: Sequence[StrPath] = ()
    hide_credentials: bool = True
    """Also deny reading `~/.ssh`, `~/.aws` and their like."""
    allow_domains: Sequence[str] = ()
    """`example.com`, `*.example.com`, `*` or an address, each with an optional `:port`."""
    deny_domains: Sequence[str] = ()
    pass_env: Sequence[str] = ()
    """Names or globs of this process's variables to pass on, besides `PATH` and its like."""
    env: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    cpu_seconds: int | None = None
    """For each process."""
    memory_bytes: int | None = None
    """The private, writable memory of each process."""
    max_processes: int | None = None
    """Processes and threads together. Linux does not hold root to it."""

    def __post_init__(self) -> None:
        def put(name: str, value: object) -> None:
            object.__setattr__(self, name, value)

        put("workdir", _real(_path("workdir", self.workdir)))
        for name in ("allow_read", "deny_read", "allow_write", "deny_write"):
            paths = _items(name, getattr(self, name))
            put(name, tuple(Path(self.workdir, _path(name, it)) for it in paths))
        # Resolved now, or removing a link would uncover its target for the next command.
        put("deny_read", tuple(map(_real, self.deny_read)))
        for name in ("allow_domains", "deny_domains", "pass_env"):
            put(name, tuple(_text(name, it) for it in _items(name, getattr(self, name))))
        Domains(self.allow_domains, self.deny_domains)  # refuses a bad entry now
        put("env", MappingProxyType(checked_environment(self.env)))
        for name in LIMITS:
            value = getattr(self, name)
            if value is not None and not (type(value) is int and 0 < value < 2**63):
                raise ConfigError(f"{name} is a whole number above 0, or None; not {value!r}.")

    def denying(
        self, *, read: Sequence[StrPath] = (), write: Sequence[StrPath] = ()
    ) -> SandboxSettings:
        """These settings, with more denied paths."""
        return replace(
            self,
            deny_read=(*self.deny_read, *_items("read", read)),
            deny_write=(*self.deny_write, *_items("write", write)),
        )


def checked_environment(env: Mapping[str, str]) -> dict[str, str]:
    """A copy of `env`, or `ConfigError` if no process can have it."""
    if not isinstance(env, Mapping):
        raise ConfigError("env maps names to values.")
    for name, value in env.items():
        if "=" in _text("env", name) or not isinstance(value, str) or "\0" in value:
            raise ConfigError(f"env cannot hold {name!r}: a name has no '='; a value is text.")
    return dict(env)


def _items(name: str, value: object) -> tuple[Any, ...]:
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise ConfigError(f"{name} is a list: write [{value!r}].")
    return tuple(value)


def _text(name: str, value: object) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise ConfigError(f"{name} takes text that is not empty and has no NUL, not {value!r}.")
    return value


def _path(name: str, value: object) -> str:
    text = _text(name, os.fspath(value) if isinstance(value, os.PathLike) else value)
    if "*" in text and name != "workdir" and isinstance(value, str):
        raise ConfigError(
            f"{name} takes files and folders, not patterns such as {text!r}. "
            "If that is a real name, pass it as a pathlib.Path."
        )
    return os.path.expanduser(text)


def _real(path: StrPath) -> Path:
    return Path(os.path.realpath(path))

"""The settings' lists as real paths, as the disk is when a command starts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lite_agent.strategies.sandboxes.errors import SandboxError
from lite_agent.strategies.sandboxes.settings import SandboxSettings, StrPath
from lite_agent.strategies.sandboxes.toolchains import toolchains

_CREDENTIALS = (
    ".aws",
    ".azure",
    ".config/gcloud",
    ".config/gh",
    ".docker",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".ssh",
)
_SYSTEM_CREDENTIALS = (
    *("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssl/private"),
    *(f"/etc/ssh/ssh_host_{it}_key" for it in ("rsa", "ecdsa", "ed25519")),
)
_MAX_LINKS = 40


def within(path: Path, folders: Iterable[Path]) -> bool:
    """Whether `path` is one of `folders`, or under one."""
    return any(path.is_relative_to(it) for it in folders)


@dataclass(frozen=True, slots=True)
class Paths:
    """Real paths. No allowed one is under a denied one."""

    readable: tuple[Path, ...]
    writable: tuple[Path, ...]
    hidden: tuple[Path, ...]
    protected: tuple[Path, ...]
    homes: tuple[Path, ...]
    """Folders that are readable by the lists, but show only the readable paths that are in them."""
    links: tuple[Path, ...]
    """The symbolic links by which the settings name what is allowed."""

    @classmethod
    def of(cls, settings: SandboxSettings, system: Sequence[str]) -> Paths:
        """Resolve the lists. `system` is what programs need to read in order to start."""
        credentials = _credentials() if settings.hide_credentials else []
        hidden = _real([*settings.deny_read, *credentials])
        protected = _real(settings.deny_write)
        writable = [it for it in _real(settings.allow_write) if not within(it, hidden + protected)]
        for name in ("allow_read", "allow_write", "deny_write"):
            for path in getattr(settings, name):
                for link in _links(path):
                    if within(link, writable) and not within(link, hidden + protected):
                        raise SandboxError(
                            f"{name} has {path}, but a command could replace the symbolic link "
                            f"{link}. List {os.path.realpath(path)} instead, or deny writing to "
                            "the folder that holds the link."
                        )
        allowed = [*system, settings.workdir, *settings.allow_read, *settings.allow_write]
        homes = _homes(_real(allowed), _real([*system, settings.workdir, *settings.allow_write]))

        def is_steered(path: Path) -> bool:
            return any(within(it, writable) for it in (*_links(path), *_real([path])))

        if homes:
            search_path = settings.env.get("PATH", os.environ.get("PATH", ""))
            needed = toolchains(search_path, Path(settings.workdir), homes, is_steered)
            allowed += [it for it in needed if not is_steered(it) and _real([it])[0] not in homes]
        readable = [it for it in _real(allowed) if os.path.exists(it) and not within(it, hidden)]
        return cls(
            readable=tuple(readable),
            writable=tuple(it for it in writable if os.path.exists(it)),
            hidden=_outermost(hidden),
            protected=tuple(it for it in _outermost(protected) if not within(it, hidden)),
            homes=tuple(it for it in homes if not within(it, hidden)),
            links=tuple(sorted({link for it in allowed for link in _links(Path(it))})),
        )


def _homes(allowed: Sequence[Path], shown_whole: Sequence[Path]) -> list[Path]:
    """The user's home, by `$HOME` and by the account, unless the settings ask for it by name."""
    import pwd

    named = [os.path.expanduser("~")]
    with suppress(KeyError):
        named.append(pwd.getpwuid(os.getuid()).pw_dir)
    return [
        it
        for it in _real(filter(os.path.isabs, named))
        if os.path.isdir(it)
        and it not in allowed
        and it != it.parent
        and within(it, allowed)
        and not within(it, shown_whole)
    ]


def _credentials() -> list[str]:
    paths = [os.path.expanduser(f"~/{name}") for name in _CREDENTIALS]
    paths += [os.environ.get("SSH_AUTH_SOCK", ""), *filter(_is_readable, _SYSTEM_CREDENTIALS)]
    return [it for it in paths if os.path.exists(it)]


def _is_readable(path: str) -> bool:
    return os.access(path, os.R_OK)


def _real(paths: Iterable[StrPath]) -> list[Path]:
    """Parents come before their children."""
    return sorted({Path(os.path.realpath(it)) for it in paths})


def _outermost(paths: list[Path]) -> tuple[Path, ...]:
    return tuple(it for it in paths if set(it.parents).isdisjoint(paths))


def _links(path: Path) -> list[Path]:
    """Each symbolic link that is followed on the way to `path`."""
    links: list[Path] = []
    here, ahead = Path("/"), list(path.parts)
    while ahead:
        step = Path(os.path.normpath(here / ahead.pop(0)))
        if not os.path.islink(step):
            here = step
        elif len(links) == _MAX_LINKS:
            raise SandboxError(f"The sandbox's path {path} is a loop of symbolic links.")
        else:
            links.append(step)
            ahead[:0] = step.readlink().parts
    return links

"""Files that by their names hold secrets: reading one asks, and searches leave them out."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import translate
from typing import Any

from lite_agent.core import ConfigError, Context, ToolContext
from lite_agent.middleware import Permission
from lite_agent.sdk.files.errors import FileError
from lite_agent.strategies.policies.path_names import fold
from lite_agent.strategies.threads import run_in_thread

SECRETS = (
    *("*.env", ".env.*", ".env-*", ".envrc", ".dev.vars", "*.tfvars", "*.tfstate"),
    *(".netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials", "credentials.json"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"),
    *(".ssh/*", ".gnupg/*", ".aws/credentials", ".kube/config", ".docker/config.json"),
    *("!*.example", "!*.sample", "!*.template", "!*.dist", "!example.env", "!sample.env"),
)
"""Globs for a path's end, or after `./` for all of it. One that begins with `!` is an exception."""

_QUOTES = re.compile(r"""["'\\]""")
_WORD = re.compile(r"[^\s;|&<>()`=:@{},]+")
_DEEP_SEARCH = re.compile(
    r"\b(?:[ef]?grep(?=[^|;&\n]{0,500}\s(?:-[a-zA-Z]*[rR]|--recursive))"
    r"|rg(?=[^|;&\n]{0,500}\s(?:-uu|-\.|--hidden)))([^|;&\n]*)"
)
_INSTALLED = {".git", "node_modules", "site-packages"}  # others' code, with keys for its tests


class Secrets:
    """The secret files of a workspace."""

    def __init__(self, root: str, patterns: Iterable[str]) -> None:
        if isinstance(patterns, str):
            raise ConfigError(f"secrets= takes a list: write [{patterns!r}].")
        self._root, self.patterns = root, tuple(patterns)
        self._secret = _compiled(it for it in self.patterns if not it.startswith("!"))
        self._harmless = _compiled(it[1:] for it in self.patterns if it.startswith("!"))

    def has_name(self, path: str) -> bool:
        """Whether a path is a secret's, as it is written."""
        path = os.path.normpath(os.path.join(self._root, path))
        name = fold(path.removeprefix(self._root.rstrip("/")))
        return bool(self._secret.match(name)) and not self._harmless.match(name)

    def covers(self, path: str) -> bool:
        """Whether a path is a secret's, or leads to one."""
        if "\0" in path:
            return False
        path = os.path.join(self._root, os.path.expanduser(path))
        return self.has_name(path) or self.has_name(os.path.realpath(path))

    def asks_about_path(self, arguments: Mapping[str, Any]) -> str | None:
        """Why a gate is to ask about a tool's `path`."""
        return _reason(arguments["path"]) if self.covers(arguments["path"]) else None

    async def asks_about_command(self, arguments: Mapping[str, Any]) -> str | None:
        """Why a gate is to ask about a tool's `command`."""
        reached = self._reached_by(_QUOTES.sub("", arguments["command"]))
        path = await run_in_thread(next, reached, None) if self.patterns else None
        return path and _reason(os.path.relpath(path, self._root))

    def files(self) -> list[str]:
        """The real paths of the secrets that are in the workspace now."""
        found = map(os.path.realpath, self._below(self._root) if self.patterns else ())
        return sorted(set(filter(os.path.isfile, found)))

    async def approved_for(self, ctx: ToolContext[Any], command: str) -> set[str]:
        """The real paths of those that a running command reaches, if a gate has asked about it."""
        if not (ctx.approval or (hasattr(ctx.tool, "asks") and _has_gate(ctx))):
            return set()
        reached = map(os.path.realpath, self._reached_by(_QUOTES.sub("", command)))
        return await run_in_thread(lambda: set(reached))

    def require_gate(self, ctx: Context[Any], path: str) -> None:
        """Refuse a secret where nobody can have been asked."""
        if self.covers(path) and not getattr(ctx, "approval", None) and not _has_gate(ctx):
            raise FileError(
                f"{_reason(path)} This agent has no Permission layer to ask the user, so it was "
                "not read. They can add one, or change Files(secrets=...)."
            )

    def _reached_by(self, command: str) -> Iterator[str]:
        """The secrets that a command line names, or that its searches would go through."""
        words = list(dict.fromkeys(_WORD.findall(command)))
        folders = [self._root, *filter(os.path.isdir, self._expanded(words, self._root))]
        for folder in dict.fromkeys(folders if "cd" in words else folders[:1]):
            yield from filter(self._is_there, self._expanded(words, folder))
        for search in _DEEP_SEARCH.finditer(command):
            operands = [it for it in _WORD.findall(search[1]) if not it.startswith("-")][1:]
            places = list(filter(os.path.exists, self._expanded(operands, self._root)))
            for place in places or [self._root]:
                yield from self._below(os.path.realpath(place))

    def _expanded(self, words: Iterable[str], folder: str) -> Iterator[str]:
        for word in words:
            path = os.path.expanduser(re.sub(r"^\$PWD/", "", word)).replace("\0", "")
            yield from (os.path.join(folder, it) for it in glob.iglob(path, root_dir=folder))

    def _below(self, top: str) -> Iterator[str]:
        if os.path.commonpath([top, self._root]) == top:
            top = self._root
        if os.path.commonpath([top, self._root]) == self._root:
            for folder, inner, names in os.walk(top):
                inner[:] = [it for it in inner if it not in _INSTALLED]
                yield from filter(self.has_name, (os.path.join(folder, it) for it in names))

    def _is_there(self, path: str) -> bool:
        return os.path.isfile(path) and self.covers(path)


def _compiled(patterns: Iterable[str]) -> re.Pattern[str]:
    globs = (it[1:] if it.startswith("./") else f"*/{it}" for it in map(fold, patterns))
    return re.compile("|".join(map(translate, globs)) or "(?!)")


def _reason(path: str) -> str:
    return f"{path!r} may hold secrets, which would go to the model."


def _has_gate(ctx: Context[Any]) -> bool:
    own = any(isinstance(it, Permission) for it in ctx.middleware)
    return own or (ctx.parent is not None and _has_gate(ctx.parent))

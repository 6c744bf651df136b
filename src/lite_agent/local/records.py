"""The database and the audit log: sound, and where the agent cannot get at them."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import anyio

from lite_agent.core import ConfigError
from lite_agent.local.checks import Findings, invariant_error
from lite_agent.middleware import Audit, AuditLog
from lite_agent.middleware.audit import appending, chain
from lite_agent.strategies import SandboxSettings, SQLiteCheckpointer
from lite_agent.strategies.home import home
from lite_agent.strategies.policies.path_names import resolve
from lite_agent.strategies.sandboxes.settings import StrPath
from lite_agent.strategies.threads import run_in_thread

MOVE = (
    "Work in another folder, or keep the records in a folder of their own outside the workspace: "
    "set LITE_AGENT_HOME, or pass database= and audit_log=."
)
SET_ASIDE = "Check its folder's rights and the audit key, or move the log and its full files aside."
_KEY_VARIABLE = "LITE_AGENT_AUDIT_KEY"


def protected_path(given: StrPath | None, name: str, workdir: Path) -> Path:
    """A record's real path. Its whole folder is to be hidden, for the files that appear by it."""
    if given is not None and (not isinstance(given, str | os.PathLike) or "://" in str(given)):
        raise ConfigError(f"The place of {name} is the path of a file, not a URL or an object.")
    path = (home() / "local" / name if given is None else Path(given).expanduser()).absolute()
    way = [Path(it) for it in resolve(str(path))]
    real = way[-1]
    # A link in the workspace could be turned elsewhere before the next start.
    if any(it.is_relative_to(workdir) for it in way):
        raise invariant_error(
            "out-of-reach", f"{path} is in the workspace, or is reached through it.", MOVE
        )
    if workdir.is_relative_to(real.parent):
        raise invariant_error("out-of-reach", f"The folder of {path} holds the workspace.", MOVE)
    if real.is_file() and real.stat().st_nlink > 1:
        raise invariant_error("out-of-reach", f"{path} has a hard link.", "Remove the other name.")
    return real


def with_records_hidden(settings: SandboxSettings, records: Iterable[Path]) -> SandboxSettings:
    """These settings, under which no command sees the records or the log's key."""
    if _KEY_VARIABLE in os.environ and any(
        fnmatchcase(_KEY_VARIABLE, it) for it in settings.pass_env
    ):
        raise invariant_error(
            "out-of-reach", f"Commands would get {_KEY_VARIABLE}.", "Narrow pass_env."
        )
    return settings.denying(read=[it.parent for it in records])


async def verified_database(path: Path, found: Findings) -> SQLiteCheckpointer:
    """The store, once the whole file has passed SQLite's check."""
    store = SQLiteCheckpointer(path, sync=True, integrity_check=True)
    try:
        await store.append("", [], await store.head(""))  # takes the write lock, and adds nothing
    finally:
        with anyio.CancelScope(shield=True):
            await store.aclose()
    found.holds("storage", f"{path} passes its integrity check, and is written with full sync.")
    return store


async def verified_audit_log(path: Path, key: str | bytes | None, found: Findings) -> Audit:
    """The layer, once the log has been verified and has taken a record."""
    audit = Audit(path, key=key)
    await run_in_thread(_check_log, path, key, abandon=False)
    found.holds("audit", f"{path} is intact, and is chained {'with' if key else 'without'} a key.")
    return audit


def _check_log(path: Path, key: str | bytes | None) -> None:
    if path.exists() and not (
        verified := AuditLog(path, key=key).verify(after=_archived_head(path))
    ):
        raise invariant_error("audit", f"{str(verified).rstrip('.')}.", SET_ASIDE)
    try:
        appending.append(path, [appending.note("log_checked")], chain.as_key(key), None)
    except ValueError as error:
        raise invariant_error("audit", f"{path} cannot be written: {error}.", SET_ASIDE) from error


def _archived_head(path: Path) -> str | None:
    """The head of the files before the current one, which may have been archived."""
    with path.open("rb") as file, suppress(ValueError, LookupError, TypeError, RecursionError):
        first = json.loads(file.readline())
        if first["file"] > 1 and first["line"] == 1:
            return f"{first['n'] - 1}:{first['prev']}"
    return None

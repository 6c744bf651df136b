"""The thread that takes records from runs to the disk.

It lives only while there is work and is no daemon, so nothing needs closing and Python does not
exit before it. Records that arrive during a write share the next one.
"""

from __future__ import annotations

import json
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lite_agent.core import StorageError
from lite_agent.foundation.redaction import Redactor
from lite_agent.middleware.audit.appending import append, note
from lite_agent.strategies import forks


@dataclass(slots=True)
class Account:
    """How one run's records are faring. A `failure` is for good."""

    session_id: str
    run_id: str
    unwritten: int = 0
    failure: str | None = None


@dataclass(frozen=True, slots=True)
class _Draft:
    """A record that is yet to be redacted and chained. As JSON text, `event` cannot change."""

    account: Account
    type: str
    time: float
    event: str


class Writer:
    """Queues records, and lets a run wait for its own."""

    _working: bool

    def __init__(
        self, path: Path, key: bytes | None, max_bytes: int | None, redactor: Redactor
    ) -> None:
        self._path = path
        self._key = key
        self._max_bytes = max_bytes
        self._redactor = redactor
        self._reset()
        forks.watch(self)

    def submit(self, account: Account, kind: str, time: float, event: str) -> None:
        """Have a record written. This does not touch the disk."""
        with self._changed:
            if not self._working:
                threading.Thread(target=self._work, name="lite-agent audit", daemon=False).start()
                self._working = True
            self._queue.append(_Draft(account, kind, time, event))
            account.unwritten += 1

    def wait(self, account: Account, timeout: float) -> None:
        """Block until the disk has a run's records, or raise `StorageError`."""
        with self._changed:
            if not self._changed.wait_for(
                lambda: account.failure or not account.unwritten, timeout
            ):
                account.failure = f"no answer within {timeout:g} s"
        if account.failure:
            raise StorageError(f"The audit log {self._path} cannot be written: {account.failure}.")

    def before_fork(self) -> None:
        """The parent writes what is queued."""

    def after_fork(self) -> None:
        """The child has no thread, and must not write it again."""
        self._reset()

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._queue: list[_Draft] = []
        self._working = False
        self._lost = 0

    def _work(self) -> None:
        while batch := self._take():
            failure = self._write(batch)
            with self._changed:
                for draft in batch:
                    draft.account.unwritten -= 1
                    draft.account.failure = draft.account.failure or failure
                self._changed.notify_all()

    def _take(self) -> list[_Draft]:
        with self._changed:
            batch, self._queue = self._queue, []
            self._working = bool(batch)
            return batch

    def _write(self, batch: list[_Draft]) -> str | None:
        try:
            self._redactor.read_environment()
            records = [note("records_lost", at_most=self._lost)] if self._lost else []
            records += map(self._record, batch)
            append(self._path, records, self._key, self._max_bytes)
        except Exception as error:
            self._lost += len(batch)
            return str(error) or type(error).__name__
        self._lost = 0
        return None

    def _record(self, draft: _Draft) -> dict[str, Any]:
        data = json.loads(draft.event, parse_constant=str)
        for name in ("type", "time"):
            del data[name]
        subject = data["pending"] if isinstance(data.get("pending"), dict) else data
        return {
            "time": draft.time,
            "type": draft.type,
            "session_id": draft.account.session_id,
            "run_id": draft.account.run_id,
            "agent_id": data.pop("agent_id"),
            "tool": self._redactor.clean(subject.get("call", {}).get("name")),
            "by": self._redactor.clean(data.get("decision", {}).get("by")),
            "data": self._redactor.clean(data),
        }

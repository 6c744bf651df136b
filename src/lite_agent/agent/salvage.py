"""What can be had of a log that has damaged entries.

- An entry is sound if the state after it rests on no damaged one. So after a rewind to before the
  damage, the log is sound again.
- Storage that fails, and an entry of a later release, are no damage: those errors pass through.
- What follows damage may have had effects. Calls that are open there are closed, and never run.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import suppress

from lite_agent.core import ConfigError, StorageError
from lite_agent.core.log import entries as e
from lite_agent.core.log import reader
from lite_agent.core.log.cuts import after_cut, safe_cut
from lite_agent.core.log.replay import Replay, is_of_a_later_release
from lite_agent.core.log.snapshot import SnapshotSchedule
from lite_agent.core.log.store import StoredLog
from lite_agent.core.log.stored import encode
from lite_agent.foundation.jsonform import random_id
from lite_agent.strategies.checkpointers.contract import DamageError
from lite_agent.strategies.checkpointers.memory import MemoryCheckpointer

LOST = "The record of this call was damaged; outcome unknown: it may have had its effect."

Entries = list[tuple[str, e.Entry]]


class Salvage:
    """A whole log in memory, where an entry that means nothing stands for each damaged one."""

    def __init__(self, session_id: str) -> None:
        self.session_id = session_id
        self.lines: list[bytes] = []
        self.damage: dict[int, StorageError] = {}
        self.labels: e.Labelled | None = None
        self._rewinds: dict[int, int] = {}
        self._parser = Replay(session_id)
        self._forbids_appends: StorageError | None = None  # as the log's end is not known

    @classmethod
    async def of(cls, log: StoredLog) -> Salvage:
        """Read and check every entry."""
        self = cls(log.session_id)
        await self._read(log)
        while True:
            replay = Replay(self.session_id)
            try:
                await reader.fold_lines(replay, self.lines[: self.last_sound], None)
            except StorageError as error:  # it can be read, and cannot follow the others
                self._mark(replay.state.head + 1, error)
            else:
                return self

    @property
    def last_sound(self) -> int:
        """The number of the last entry that rests on no damage."""
        return max(number for number, cause in enumerate(self._causes()) if cause is None)

    def require_sound(self, number: int) -> None:
        """Raise the error of the damage that an entry rests on, if there is any."""
        if not isinstance(number, int) or number < 0:
            raise ConfigError(f"Session {self.session_id!r} has no entry {number!r}.")
        if cause := self._causes()[min(number, len(self.lines))]:
            raise cause
        if number > len(self.lines):
            raise ConfigError(
                f"Session {self.session_id!r} has no entry {number}; "
                f"give a number from 0 to {len(self.lines)}."
            )

    async def cut(self, number: int) -> tuple[Replay, Entries]:
        """`safe_cut` in the sound part, and the results that must follow it."""
        self.require_sound(number)
        causes = self._causes()
        end = next((it - 1 for it in range(number, len(causes)) if causes[it]), len(self.lines))
        log = StoredLog(MemoryCheckpointer(), self.session_id)
        await log.checkpointer.append(self.session_id, self.lines[:end], 0)
        cut = await safe_cut(log, number)
        if end == len(self.lines) or cut.state.root.turn_id is None:
            return cut, []
        last = await reader.load(log)
        if last.state.root.turn_id != cut.state.root.turn_id:
            return cut, []
        return last, [
            (e.ROOT, e.Finished(it.call.error(LOST))) for it in last.state.root.open_calls
        ]

    async def rewinding(self, to: int) -> tuple[int, list[bytes]]:
        """The entry that a rewind uses, and the lines to append.

        They end with a snapshot, so that loading the session never reads the damage again.
        """
        if error := self._forbids_appends or self.damage.get(1):  # the first has the log's id
            raise error
        cut, lost = await self.cut(to)
        writer, log_id = random_id(6), self._parser.log_id
        lines = [encode(e.Rewound(cut.state.head), log_id, writer)]
        replay = Replay(self.session_id)
        await reader.fold_lines(replay, self.lines + lines, None)
        for agent, entry in [*lost, *after_cut(cut.state, replay.state.running)]:
            lines.append(encode(entry, log_id, writer, agent))
        await reader.fold_lines(replay, lines[1:], None)
        snapshot = SnapshotSchedule().take_if_due(replay.state, sys.maxsize)
        assert snapshot is not None
        lines.append(encode(snapshot, log_id, writer, snapshot=replay.state.head + 1))
        return cut.state.head, lines

    def _causes(self) -> Sequence[StorageError | None]:
        """By an entry's number, the first damage that it rests on."""
        causes: list[StorageError | None] = [None]
        for number in range(1, len(self.lines) + 1):
            causes.append(causes[self._rewinds.get(number, number - 1)] or self.damage.get(number))
        return causes

    async def _read(self, log: StoredLog) -> None:
        while True:
            try:
                page = await log.page(len(self.lines))
            except DamageError as error:
                for line in error.last_sound_page:
                    self._take(line)
                self.lines.append(b"")
                self._mark(len(self.lines), error)
                head = None
                if not error.last_sound_page:
                    with suppress(DamageError):
                        head = await log.head()
                if head is None:
                    self._forbids_appends = error
                if head is None or head <= len(self.lines):
                    return
                continue
            if not page:
                return
            for line in page:
                self._take(bytes(line))

    def _take(self, line: bytes) -> None:
        self.lines.append(line)
        number = len(self.lines)
        try:
            entry = self._parser.parse(line, number).entry
        except StorageError as error:
            if is_of_a_later_release(error):
                raise
            self._mark(number, error)
        else:
            if isinstance(entry, e.Rewound):
                self._rewinds[number] = entry.to
            elif isinstance(entry, e.Labelled):
                self.labels = entry

    def _mark(self, number: int, error: StorageError) -> None:
        self.damage[number] = error
        self._rewinds.pop(number, None)
        self.lines[number - 1] = encode(e.Unknown("damaged"), self._parser.log_id, "salvage")

"""Turns that left the conversation without a summary. They wait in the spill store.

The note that stands for them names the newest stored text, and that text holds the note before it.
Its mark has `ref`, which is that name, and `unread`: the texts that the next summary is to read.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from lite_agent.core import Context, Message
from lite_agent.strategies.compactors.job import CompactionJob
from lite_agent.strategies.compactors.marks import is_note, mark_of, note
from lite_agent.strategies.compactors.results import READ_SPILLED, note_spill
from lite_agent.strategies.compactors.transcript import transcript

_HEADING = "A summary of earlier turns, which were left out. It is a record, not a new request:"
_UNREAD_KEPT = 16  # more than one summary can read


@dataclass(frozen=True, slots=True)
class Backlog:
    """What a summary's note says, and what it leaves to the store."""

    summary: str = ""
    ref: str | None = None
    unread: tuple[str, ...] = ()

    @classmethod
    def of(cls, messages: Iterable[Message]) -> Backlog:
        """That of the last such note among some messages."""
        notes = [it for it in messages if is_note(it, "summary")]
        if not notes:
            return cls()
        mark = mark_of(notes[-1].parts[0], "summary") or {}
        summary = notes[-1].text.partition("\n")[2]  # what follows the heading
        return cls(summary, mark.get("ref"), tuple(mark.get("unread", ())))

    async def with_turns(self, ctx: Context[Any], messages: Sequence[Message]) -> Backlog:
        """Store more turns."""
        ref = await CompactionJob.of(ctx).store.put(ctx, "\n".join(transcript(messages)))
        note_spill(ctx)
        return Backlog(self.summary, ref, (*self.unread, ref)[-_UNREAD_KEPT:])

    async def unread_lines(self, ctx: Context[Any]) -> list[str]:
        """The transcript that no summary has read, as far as the store still has it."""
        texts = [await CompactionJob.of(ctx).store.get(ctx, ref) for ref in self.unread]
        return [line for text in texts if text for line in text.split("\n")]

    def as_note(self) -> Message:
        """The message that stands for the turns."""
        if self.ref is None:
            return note("summary", f"{_HEADING}\n{self.summary}")
        which = "Turns that it lacks" if self.unread else "Some, in full,"
        text = f'{_HEADING} [{which} are in {READ_SPILLED}(ref="{self.ref}").]\n{self.summary}'
        return note("summary", text, ref=self.ref, unread=list(self.unread))

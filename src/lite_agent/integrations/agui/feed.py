"""What only a run's own process knows: the reply so far, and its tools' progress.

Streams look at a feed when they are ready to send, so a slow reader makes nothing pile up.
"""

from __future__ import annotations

import logging
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import anyio

from lite_agent.core import (
    Answer,
    ConfigError,
    Context,
    Deny,
    Event,
    OutputError,
    ReasoningDelta,
    RunResult,
    TextDelta,
)
from lite_agent.core.events import Custom, ToolProgress
from lite_agent.integrations.agui.notes import MARK, OUTPUT, TOOLS, latest, note

NOTICES_KEPT = 256


@dataclass(slots=True)
class Draft:
    """One attempt at the reply that is to follow entry number `after`."""

    after: int
    deltas: list[TextDelta | ReasoningDelta] = field(default_factory=list)


class Feed:
    """One run of this process. `mark` is what it writes to the log before it works."""

    def __init__(self, mark: dict[str, object] | None) -> None:
        self.mark = mark
        self.brought: dict[str, object] = {}
        """The client's tools and state, by the kind of their notes."""
        self.results: dict[str, Answer | Deny] = {}
        """What the client has given for the calls that are open, by their ids."""
        self.run_id: str | None = None
        self.head = 0
        self.draft: Draft | None = None
        self.notices: deque[tuple[int, Custom | ToolProgress]] = deque(maxlen=NOTICES_KEPT)
        """Each with the number of the entry that it follows."""
        self.noticed = 0
        self.changes = 0
        self._changed: anyio.Event | None = None

    def take(self, event: Event, head: int) -> None:
        """Note an event of the run."""
        self.head = head
        if event.type == "custom" or event.type == "tool_progress":
            self.notices.append((head, event))
            self.noticed += 1
        elif event.agent_id is None:
            if event.type == "model_call_start":
                self.draft = Draft(head)
            elif isinstance(event, TextDelta | ReasoningDelta) and self.draft:
                self.draft.deltas.append(event)
        self.wake()

    def wake(self) -> None:
        """Have the streams look again."""
        self.changes += 1
        if self._changed is not None:
            self._changed.set()
            self._changed = None

    async def changed(self, since: int) -> None:
        """Wait until `changes` is past a count."""
        if self.changes == since:
            self._changed = self._changed or anyio.Event()
            await self._changed.wait()


class Feeds(dict[str, Feed]):
    """The feeds by session, and the layer that fills them."""

    async def before_agent(self, ctx: Context[Any]) -> None:
        """Take up the feed that the server has laid out for this run."""
        feed = self.get(ctx.session_id)
        if feed is not None and feed.run_id is None:
            feed.run_id = ctx.run_id
            for kind, value in feed.brought.items():
                if value != latest(ctx, kind, [] if kind == TOOLS else {}):
                    ctx.append(kind, note(value))
            if feed.mark is not None:
                await ctx.append(MARK, feed.mark)
            feed.head = ctx.head
            feed.wake()

    def on_event(self, ctx: Context[Any], event: Event) -> None:
        """Pass on the run's events. The cause of a failure is for the server's log alone."""
        feed = self.get(ctx.session_id)
        if feed is not None and feed.run_id == ctx.run_id:
            feed.take(event, ctx.head)
            if event.type == "error" and event.agent_id is None:
                said = "The run of session %r failed: %s: %s"
                logging.getLogger("lite_agent").error(
                    said, ctx.session_id, event.error, event.message
                )

    def after_agent(self, ctx: Context[Any], result: RunResult[Any]) -> None:
        """Store an output that is not the reply's text, for streams in any process."""
        if ctx.session_id in self and result.stop_reason == "stop":
            with suppress(OutputError, ConfigError):  # there is none, or it has no JSON form
                if result.output != result.text:
                    ctx.append(OUTPUT, note(result.output))

    def after_run(self, ctx: Context[Any]) -> None:
        """Clear the feed away."""
        feed = self.get(ctx.session_id)
        if feed is not None and feed.run_id in (None, ctx.run_id):
            self.drop(ctx.session_id, feed)

    def drop(self, session_id: str, feed: Feed) -> None:
        """Send a feed's streams to the log."""
        if self.get(session_id) is feed:
            del self[session_id]
        feed.wake()

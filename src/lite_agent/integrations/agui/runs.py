"""The runs behind the routes: starting them, keeping streams up with them, and reviving them."""

from __future__ import annotations

import logging
import sys
from contextlib import suppress
from typing import Any

import ag_ui.core as ag
import anyio
from starlette.exceptions import HTTPException

from lite_agent import Agent
from lite_agent.core import (
    Decision,
    Deny,
    Run,
    SessionBusyError,
    SessionNotFoundError,
    StorageError,
)
from lite_agent.integrations.agui import inputs
from lite_agent.integrations.agui.access import Caller
from lite_agent.integrations.agui.cursor import END, Cursor
from lite_agent.integrations.agui.feed import Feed, Feeds
from lite_agent.integrations.agui.frontend import ClientTools
from lite_agent.integrations.agui.notes import MARK, VERSION, is_for_client
from lite_agent.integrations.agui.response import Tell
from lite_agent.integrations.agui.stream import Frame, Stream
from lite_agent.integrations.agui.streams import Streams
from lite_agent.middleware import RemoteControl
from lite_agent.strategies import MemoryCheckpointer

_POLLS_BEFORE_REVIVAL = 6
_PAUSES_WHILE_BUSY = (0.02, 0.1, 0.4)
_CLOSING_POLL = 0.02
_LAST_WORDS_SECONDS = 2


class Runs:
    """An agent, with the layers that serving adds."""

    def __init__(self, agent: Agent[Any, Any], poll: float) -> None:
        self._feeds, self._poll, self._is_open = Feeds(), poll, False
        self._closers = 0
        self._streams: set[Stream] = set()
        self._dismissed: set[Stream] = set()
        store = MemoryCheckpointer() if agent.checkpointer is None else agent.checkpointer
        layers = [self._feeds, RemoteControl(poll), *agent.middleware, ClientTools(self._feeds)]
        self.agent = agent.variant(middleware=layers, checkpointer=store)
        self._readers = Streams(self.agent.sessions)

    async def aclose(self, drain: float) -> None:
        """Let the live runs go on for a time, abort them, end the streams, and close the agent."""
        self._closers += 1
        try:
            with anyio.move_on_after(drain):
                while self._feeds:
                    await anyio.sleep(_CLOSING_POLL)
        finally:
            with anyio.CancelScope(shield=True):
                try:
                    await self._end_runs_and_streams()
                    await self.agent.aclose()
                finally:
                    self._closers -= 1

    async def _end_runs_and_streams(self) -> None:
        runs = [run for id in self._feeds if (run := self.agent.live_run(id))]
        for run in runs:
            run.abort()
        for run in runs:
            await run.aclose()
        with anyio.move_on_after(_LAST_WORDS_SECONDS):  # they read the log once more
            while self._streams:
                self._dismissed |= self._streams
                await anyio.sleep(_CLOSING_POLL)

    async def stream(
        self, caller: Caller, thread_id: str, last_id: str | None, run_id: str | None = None
    ) -> Stream:
        """A stream of one of a caller's threads, that can tell a run or go on after an event."""
        session_id = caller.session_id(inputs.checked_id("threadId", thread_id))
        after = sys.maxsize if last_id and run_id is None else None  # nothing will be told
        with suppress(ValueError):
            after = Cursor.parse(last_id or "").entry
        return await self._readers.open(session_id, thread_id, run_id, after)

    async def open_run(self, caller: Caller, stream: Stream, order: ag.RunAgentInput) -> Frame:
        """Start a run, unless some process has, and begin its stream."""
        run_id = inputs.checked_id("runId", order.run_id)
        # The session may be held for a moment: by this same order, or by a run that is ending.
        for pause in (*_PAUSES_WHILE_BUSY, None):
            if (place := stream.place_of(run_id)) is not None:
                return stream.open_run(place)
            try:
                await self._begin(caller, stream, order)
                break
            except SessionBusyError:
                if pause is None:
                    raise
            await anyio.sleep(pause)
            await stream.read()
        await stream.read()
        place = stream.place_of(run_id)
        return stream.open_thread() if place is None else stream.open_run(place)

    async def _begin(self, caller: Caller, stream: Stream, order: ag.RunAgentInput) -> None:
        """Start a run, and wait until the log names it."""
        stream.resume(Cursor(stream.head))
        said = await _new_messages(stream, order)
        if not (said or stream.state.messages or stream.state.queued):
            raise HTTPException(404, "The thread has no messages, and there is no user message.")
        message_id = inputs.checked_id("A message's id", said[-1].id) if said else None
        pending = stream.state.pending
        open_calls = {it.call.id for it in pending}
        results = {
            it.tool_call_id: it
            for it in order.messages
            if it.role == "tool" and it.tool_call_id in open_calls
        }
        mark = {"v": VERSION, "run_id": order.run_id, "message_id": message_id}
        ids = {call: inputs.checked_id("A message's id", it.id) for call, it in results.items()}
        feed = Feed({**mark, "start": list(stream.transcript.next_start), "results": ids})
        feed.brought = inputs.brought_by(order, (it.name for it in self.agent.tools))
        feed.results = {call: inputs.result_of(it, caller.id) for call, it in results.items()}
        decisions: dict[str, Decision] = {}
        for it in filter(is_for_client, pending):
            if it.call.id in results or said:  # a user who has moved on is not held up
                decisions[it.id] = feed.results.get(it.call.id, Deny(by=caller.id))
        run = await self._start(
            feed,
            stream.session_id,
            prompt=inputs.prompt_of(said) if said else None,
            decisions=decisions | inputs.decisions_of(order.resume or (), pending, caller.id),
            request_id=order.run_id,
            deps=caller.deps,
        )
        stream.hear(feed)
        while not feed.head and not run.done and self._feeds.get(stream.session_id) is feed:
            await feed.changed(feed.changes)

    async def _start(self, feed: Feed, session_id: str, **options: Any) -> Run[Any]:
        if self._closers:
            raise HTTPException(503, "The server is stopping. Send the same request again.")
        if not self._is_open:  # here, as an app that is mounted in another has no lifespan
            self._is_open = True
            await self.agent.__aenter__()
        if self.agent.live_run(session_id):
            raise SessionBusyError(f"Session {session_id!r} has a live run.")
        self._feeds[session_id] = feed
        try:
            with anyio.CancelScope(shield=True):  # a client that leaves cancels nothing
                run = await self.agent.start(session_id=session_id, **options)
        except BaseException:
            self._feeds.drop(session_id, feed)
            raise
        return run

    async def _revive(self, caller: Caller, session_id: str) -> Run[Any] | None:
        """Continue a run whose process has died."""
        with suppress(SessionBusyError):
            if await self.agent.sessions.is_abandoned(session_id) and not self._closers:
                return await self._start(Feed(None), session_id, deps=caller.deps)
        return None

    async def abort(self, caller: Caller, session_id: str) -> None:
        """End a session's run, wherever it is, and also if it has died."""
        if run := self.agent.live_run(session_id) or await self._revive(caller, session_id):
            run.abort()
        else:
            await self.agent.sessions.abort(session_id)

    async def keep_up(self, caller: Caller, stream: Stream, tell: Tell) -> None:
        """Tell a stream's events until its run is over."""
        self._streams.add(stream)
        try:
            await self._keep_up(caller, stream, tell)
            if stream.over:
                self._readers.keep(stream)
        except SessionNotFoundError:
            await tell([(END, ag.RunErrorEvent(message="The thread was deleted.", code="deleted"))])
        except StorageError as error:  # with no last event, so that the client comes again
            logging.getLogger("lite_agent").error("A stream was cut short: %s", error)
        finally:
            self._streams.discard(stream)
            self._dismissed.discard(stream)

    async def _keep_up(self, caller: Caller, stream: Stream, tell: Tell) -> None:
        session_id, silent_polls = stream.session_id, 0
        while True:
            feed, is_last = self._feeds.get(session_id), stream in self._dismissed
            changes, head = feed.changes if feed else 0, stream.head
            if feed is None or feed.head > head:
                await stream.read()
            await tell(await stream.frames(feed))
            if stream.over or is_last:
                return
            if feed is not None:
                with anyio.move_on_after(self._poll):
                    await feed.changed(changes)
                continue
            silent_polls = 0 if stream.head > head else silent_polls + 1
            if silent_polls >= _POLLS_BEFORE_REVIVAL and stream.transcript.is_served:
                silent_polls = 0
                run = await self._revive(caller, session_id)
                if run and stream.transcript.is_aborting:  # its process died before it heard
                    run.abort()
            else:
                await anyio.sleep(self._poll)


async def _new_messages(stream: Stream, order: ag.RunAgentInput) -> list[ag.UserMessage]:
    """The earlier messages are read only if the client may be repeating one of them."""
    known = stream.transcript.ids
    said = inputs.new_messages(order.messages, known)
    used = {it["message_id"] for it in stream.state.entries(MARK)}
    is_partial = stream.transcript.start.entry > 0
    if is_partial and any(it.id in used or it.id.startswith("entry-") for it in said):
        known |= {it.id for it in await stream.earlier_messages()}
    return inputs.new_messages(order.messages, known)

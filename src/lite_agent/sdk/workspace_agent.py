"""An agent with a workspace and a current session."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Unpack

from lite_agent.agent import Agent, Checkpoint
from lite_agent.agent.agent import Deps, RunOptions
from lite_agent.core import (
    Context,
    Event,
    Prompt,
    Run,
    RunResult,
    SessionBusyError,
    SessionInfo,
    SessionNotFoundError,
    SessionState,
)
from lite_agent.core.replica import random_id
from lite_agent.core.results import Output
from lite_agent.core.tasks import spawn
from lite_agent.sdk.assembly import Assembly
from lite_agent.sdk.files import Files


class WorkspaceAgent(Agent[Deps, Output]):
    """What `create_agent` gives. A run that names no session is in the current one."""

    def __init__(self, model: Any, parts: Assembly, session_id: str | None, **options: Any) -> None:
        self.workdir = parts.workdir
        self.session_id = random_id(6) if session_id is None else session_id
        self._parts = parts
        self._subscribers = _Subscribers()
        self._waking: dict[str, object] = {}
        super().__init__(
            model,
            system=parts.system,
            tools=parts.tools,
            middleware=[self._subscribers, *parts.middleware],
            checkpointer=parts.checkpointer,
            **options,
        )
        if parts.background:
            parts.background.on_idle = self._wake

    def run(self, prompt: Prompt | None = None, **options: Unpack[RunOptions[Deps]]) -> Run[Output]:
        """As `Agent.run`. With `history=` and no `session_id=`, the run gets a new session."""
        if options.get("session_id") is None and options.get("history") is None:
            options["session_id"] = self.session_id
        return super().run(prompt, **options)

    async def state(self, session_id: str | None = None) -> SessionState:
        """A session's state; by default the current one's."""
        return await super().state(self.session_id if session_id is None else session_id)

    def subscribe(self, listener: Callable[[Event], object]) -> Callable[[], None]:
        """Call `listener` with every event of every run, until the returned function is called.

        While there is a listener, a background job that ends wakes its idle session with a run.
        """
        token = object()
        self._subscribers.listeners[token] = listener

        def unsubscribe() -> None:
            self._subscribers.listeners.pop(token, None)

        return unsubscribe

    async def resume(self, session_id: str | None = None) -> SessionState:
        """Make a stored session the current one; by default the one that was last written."""
        if session_id is None:
            latest = await self.sessions.list(limit=1)
            if not latest:
                raise SessionNotFoundError("There is no session to resume.")
            session_id = latest[0].id
        state = await self.state(session_id)
        if not state.head:
            raise SessionNotFoundError(f"There is no session {session_id!r}.")
        self.session_id = session_id
        return state

    def clear(self) -> str:
        """Begin a new current session, and return its id. The old one stays stored."""
        self.session_id = random_id(6)
        return self.session_id

    async def list_sessions(self, limit: int | None = None) -> Sequence[SessionInfo]:
        """The stored sessions, last written first."""
        return await self.sessions.list(limit=limit)

    async def delete_session(self, session_id: str | None = None) -> None:
        """Delete a session and kill its jobs. After the current one, a new one begins."""
        session_id = self.session_id if session_id is None else session_id
        await self.sessions.delete(session_id)
        self._subscribers.at_rest.pop(session_id, None)
        if self._parts.background:
            await self._parts.background.kill_all(session_id)
        if session_id == self.session_id:
            self.clear()

    async def checkpoints(self) -> Sequence[Checkpoint]:
        """The moments before each prompt of the current session."""
        return await self.sessions.checkpoints(self.session_id) if (await self.state()).head else []

    async def restore(
        self,
        checkpoint: Checkpoint | int,
        *,
        conversation: bool = True,
        files: bool = True,
        force: bool = False,
    ) -> list[str]:
        """Take the conversation, the files or both back to a checkpoint. Returns the paths.

        If someone else has changed one of the files since, `UndoError` is raised and nothing is
        changed, unless `force` is set. What a shell command did is not undone.
        """
        entry = checkpoint if isinstance(checkpoint, int) else checkpoint.entry
        if self.live_run(self.session_id):
            raise SessionBusyError("Abort the session's run, or wait for it, before a restore.")
        records = await self.sessions.entries(self.session_id, Files.UNDO, after=entry)
        restored: list[str] = []
        if files and records:
            restored = await (self._parts.files or Files(self.workdir)).undo(records, force=force)
        if conversation:
            await self.sessions.rewind(self.session_id, entry)
        return restored

    async def compact(
        self, instructions: str = "", *, session_id: str | None = None, deps: Deps | None = None
    ) -> RunResult[Output]:
        """Shorten a session now, by default the current one, as `instructions` say."""
        session_id = self.session_id if session_id is None else session_id
        return await super().compact(instructions, session_id=session_id, deps=deps)

    async def aclose(self) -> None:
        """Abort the runs, kill the background jobs, and close the strategies."""
        self._subscribers.at_rest.clear()  # so that nothing wakes
        await super().aclose()

    def _wake(self, session_id: str) -> None:
        if self._subscribers.listeners and session_id not in self._waking:
            self._waking[session_id] = spawn(partial(self._tell, session_id), "lite-agent wake")

    async def _tell(self, session_id: str) -> None:
        at_rest, background = self._subscribers.at_rest, self._parts.background
        try:
            while background and background.has_news(session_id) and session_id in at_rest:
                if ending := self.live_run(session_id):
                    await ending.result()
                else:
                    await self.send(session_id=session_id, deps=at_rest[session_id])
        except Exception:  # listeners have had it as an `error` event, or the session is another's
            logging.getLogger("lite_agent").info("Waking %r failed", session_id, exc_info=True)
        finally:
            del self._waking[session_id]


class _Subscribers:
    """The outermost layer."""

    def __init__(self) -> None:
        self.listeners: dict[object, Callable[[Event], object]] = {}
        # The deps of sessions whose last run answered. One that was interrupted is not woken.
        self.at_rest: dict[str, Any] = {}

    def before_agent(self, ctx: Context[Any]) -> None:
        self.at_rest.pop(ctx.session_id, None)

    def on_event(self, ctx: Context[Any], event: Event) -> None:
        if event.type == "done" and event.stop_reason == "stop" and ctx.entries("background"):
            self.at_rest[ctx.session_id] = ctx.deps
        for listener in list(self.listeners.values()):
            try:
                listener(event)
            except Exception:
                logging.getLogger("lite_agent").exception("%r failed", listener)

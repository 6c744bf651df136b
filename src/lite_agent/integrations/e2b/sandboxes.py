"""Which sandbox is a session's, and how long it lives.

Invariants:
- The session's log names its sandbox, so any process finds it, and knows when it has gone.
- A sandbox is used only with the settings that it was made with.
- A sandbox's lifetime is renewed only while a call uses it. Nothing else keeps one alive.
"""

from __future__ import annotations

import threading
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import anyio
import e2b

from lite_agent.core import Context, ToolError
from lite_agent.foundation.tasks import plain
from lite_agent.integrations.e2b.command import MARK, Command, owner
from lite_agent.integrations.e2b.remote import Server
from lite_agent.sdk.tree import job_owner
from lite_agent.strategies.threads import run_in_thread

KIND = "e2b.sandbox"
VERSION = 1
WORKDIR = "/home/user/workspace"
REPLACED = (
    "The earlier sandbox expired or was lost, with its files and processes. This is a new one."
)


@dataclass(frozen=True, slots=True)
class Settings:
    """How sandboxes are made."""

    template: str | None
    lifetime: int
    internet: bool
    env: Mapping[str, str] = field(repr=False)
    connection: Mapping[str, Any] = field(repr=False)

    @property
    def noted(self) -> dict[str, object]:
        """What a sandbox must have been made with, to be used. The log gets no variable's value."""
        return {"template": self.template, "internet": self.internet, "env": sorted(self.env)}


class Box:
    """A sandbox that this process uses."""

    def __init__(self, sandbox: e2b.Sandbox, lifetime: int) -> None:
        self.id = sandbox.sandbox_id
        self.server = Server(self.start)
        self.users = 0
        self.is_news = False
        """It took the place of another, and the model has not been told."""
        self.is_gone = False
        self._sandbox, self._lifetime = sandbox, lifetime
        self._renewed = time.monotonic()
        self._commands: list[Command] = []
        self._starting = threading.Lock()

    @property
    def is_overdue(self) -> bool:
        """Whether it has expired by now, unless another process has taken it over."""
        return not self.users and time.monotonic() > self._renewed + self._lifetime

    def start(self, arguments: Sequence[str]) -> Command:
        """Run Python in it. Blocking."""
        try:
            command = Command(self._sandbox, WORKDIR, arguments)
        except Exception as error:
            raise ToolError(f"E2B could not start a command: {error}") from error
        with self._starting:
            self._commands = [*(it for it in self._commands if it.alive), command]
        return command

    def renew(self) -> None:
        """Give it a whole lifetime from now, or learn that it has gone. Blocking."""
        try:
            self._sandbox.set_timeout(self._lifetime)
            self._renewed = time.monotonic()
        except e2b.NotFoundException:
            self._forget()

    @asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        """Keep it alive through a block, however long."""
        self.users += 1
        try:
            await self._renew_if_due()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._keep)
                yield
                tasks.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            raise plain(group) from None
        finally:
            self.users -= 1

    async def _keep(self) -> None:
        while not self.is_gone:
            await anyio.sleep(self._lifetime / 10)
            await self._renew_if_due()

    async def _renew_if_due(self) -> None:
        if time.monotonic() > self._renewed + self._lifetime / 20:
            with suppress(Exception):  # there are more tries before it expires
                await run_in_thread(self.renew)

    async def aclose(self) -> None:
        """Kill it. If E2B cannot be reached, its lifetime does."""
        if not self.is_gone:
            self._forget()
            with anyio.CancelScope(shield=True), suppress(Exception):
                await run_in_thread(self._sandbox.kill)

    def _forget(self) -> None:
        self.is_gone = True
        for command in self._commands:
            command.forget()


class Sandboxes:
    """The sandboxes of one `E2B`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._boxes: dict[str, Box] = {}

    @asynccontextmanager
    async def of(self, ctx: Context[Any]) -> AsyncIterator[Box]:
        """Use the sandbox of a call's session, which its subagents in the foreground share."""
        root = job_owner(ctx)
        async with root.scratch.setdefault((KIND, "finding"), anyio.Lock()):
            box = await self._find(root)
        async with box.kept():
            yield box

    async def _find(self, root: Context[Any]) -> Box:
        kind = {"v": VERSION, **self.settings.noted}
        note = next((it for it in reversed(root.entries(KIND)) if kind.items() <= it.items()), None)
        # A fork has its origin's notes, but is not to change its origin's files.
        if note and note["session"] == root.session_id:
            held = self._boxes.get(note["sandbox"])
            if held and held.users and not held.is_gone:
                return held
            if box := await self._ask(note["sandbox"]):
                return box
        box = await self.new()
        box.is_news = note is not None
        await root.append(KIND, {**kind, "session": root.session_id, "sandbox": box.id})
        return box

    async def _ask(self, id: str) -> Box | None:
        try:
            return await run_in_thread(lambda: self._reach(id), abandon=False)
        except Exception as error:
            raise ToolError(f"E2B could not reach the session's sandbox: {error}") from error

    def _reach(self, id: str) -> Box | None:
        if box := self._boxes.get(id):
            box.renew()
            return None if box.is_gone else box
        lifetime = self.settings.lifetime
        try:
            sandbox = e2b.Sandbox.connect(id, timeout=lifetime, **self.settings.connection)
        except e2b.NotFoundException:
            return None
        for process in sandbox.commands.list():
            if process.envs.get(MARK) not in (None, owner()):  # maybe half-way through a program
                sandbox.commands.kill(process.pid)
        return self._hold(sandbox)

    async def new(self) -> Box:
        """Start a sandbox."""
        try:
            return await run_in_thread(self._create, abandon=False)
        except Exception as error:
            raise ToolError(f"E2B could not start a sandbox: {error}") from error

    def _create(self) -> Box:
        settings = self.settings
        sandbox = e2b.Sandbox.create(
            settings.template,
            timeout=settings.lifetime,
            envs=dict(settings.env),
            allow_internet_access=settings.internet,
            network={"allow_public_traffic": False},
            **settings.connection,
        )
        return self._hold(sandbox)

    def _hold(self, sandbox: e2b.Sandbox) -> Box:
        for old in list(self._boxes.values()):
            if old.is_gone or old.is_overdue:
                self._boxes.pop(old.id, None)
        box = self._boxes[sandbox.sandbox_id] = Box(sandbox, self.settings.lifetime)
        return box

    async def aclose(self) -> None:
        """Kill them all."""
        boxes, self._boxes = self._boxes, {}
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as tasks:
                for box in boxes.values():
                    tasks.start_soon(box.aclose)

"""Programs in a sandbox: the CPython executor's worker, over a command's stdin and stdout."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from lite_agent.codemode import CodeMode
from lite_agent.codemode.executor import Interpreter, Program, Reply, Step
from lite_agent.codemode.executors.python_session import Session, worker_source
from lite_agent.core import Security, Text, ToolContext, ToolError, ToolResult
from lite_agent.integrations.e2b.command import Command, in_thread
from lite_agent.integrations.e2b.sandboxes import REPLACED, Box, Sandboxes
from lite_agent.integrations.e2b.tools import PROGRAM_BOX
from lite_agent.strategies import SandboxError


class SharingCodeMode(CodeMode):
    """Tells its executor which sandbox is the session's, as `Executor.open` has no context."""

    sandboxes: Sandboxes

    async def execute(self, ctx: ToolContext[Any], arguments: Mapping[str, Any], /) -> object:
        """Run a program, and say so if its sandbox is not the one that earlier programs had."""
        async with self.sandboxes.of(ctx) as box:
            is_news = box.is_news  # a subagent that is told may clear it
            token = PROGRAM_BOX.set(box)
            try:
                outcome = await super().execute(ctx, arguments)
            finally:
                PROGRAM_BOX.reset(token)
        if not (is_news and isinstance(outcome, ToolResult)):
            return outcome
        box.is_news = False
        return replace(outcome, content=(Text(f"[{REPLACED}]"), *outcome.content))


class E2BExecutor:
    """If it `shares`, it uses the session's sandbox. Otherwise each interpreter has its own."""

    permits_effects = True

    def __init__(self, sandboxes: Sandboxes, memory: int, *, shares: bool) -> None:
        self._sandboxes, self._memory, self._shares = sandboxes, memory, shares
        online = sandboxes.settings.internet
        self.security = Security(
            network="any" if online else "loopback",
            filesystem="workspace",
            effects="external" if online else "workspace",
        )
        where = "in the workspace of a cloud sandbox" if shares else "in a cloud sandbox of its own"
        self.description = f"Full Python, {where}, {'with' if online else 'with no'} internet."

    async def open(
        self, functions: Sequence[str], seconds: float, saved: bytes | None = None, /
    ) -> Interpreter:
        """Start the worker, and wait until it is ready."""
        async with AsyncExitStack() as stack:
            shared = PROGRAM_BOX.get() if self._shares else None
            box = shared or await self._sandboxes.new()
            if not shared:
                stack.push_async_callback(box.aclose)
            command = await in_thread(lambda: box.start(["-c", worker_source()]), abandon=False)
            stack.push_async_callback(command.aclose)
            session = Session(command) if shared else _Lodger(command, box)
            try:
                await session.set_up(functions, saved, effects=True, memory=self._memory)
            except SandboxError as error:
                raise ToolError(f"{error} The template needs Python 3.11 or later.") from error
            stack.pop_all()
        return session

    async def aclose(self) -> None:
        """Kill the sandboxes."""
        await self._sandboxes.aclose()


class _Lodger(Session):
    """An interpreter that keeps a sandbox to itself."""

    def __init__(self, command: Command, box: Box) -> None:
        super().__init__(command)
        self._box = box

    async def start(self, program: Program, write: Callable[[str], object], /) -> Step:
        async with self._box.kept():
            return await super().start(program, write)

    async def resume(self, replies: Mapping[int, Reply], /) -> Step:
        async with self._box.kept():
            return await super().resume(replies)

    async def aclose(self) -> None:
        await self._box.aclose()

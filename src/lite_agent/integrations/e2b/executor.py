"""Programs in a sandbox: the CPython executor's worker, over a command's stdin and stdout."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from typing import Any

from lite_agent.codemode.executor import Executor, Interpreter
from lite_agent.codemode.executors.python_session import Session, worker_source
from lite_agent.core import Security, Text, ToolContext, ToolError, ToolOutcome, ToolResult
from lite_agent.integrations.e2b.sandboxes import REPLACED, Box, Sandboxes
from lite_agent.integrations.e2b.tools import PROGRAM_BOX
from lite_agent.strategies import SandboxError
from lite_agent.strategies.threads import run_in_thread


@dataclass(frozen=True, slots=True)
class E2BExecutor:
    """Runs a session's programs in its sandbox."""

    sandboxes: Sandboxes
    memory: int
    box: Box | None = None
    """Where it opens interpreters. Outside a session, as in the conformance kit, in a new one."""

    permits_effects = True

    @property
    def security(self) -> Security:
        """What a program's own code can reach."""
        if self.sandboxes.settings.internet:
            return Security(network="any", filesystem="workspace", effects="external")
        return Security(network="loopback", filesystem="workspace", effects="workspace")

    @property
    def description(self) -> str:
        """What the model is told."""
        internet = "internet" if self.sandboxes.settings.internet else "no internet"
        return f"Full Python, in the workspace of a cloud sandbox, with {internet}."

    async def wrap_program(
        self, ctx: ToolContext[Any], call_next: Callable[[Executor], Awaitable[ToolOutcome]], /
    ) -> ToolOutcome:
        """Keep the session's sandbox alive, and say so if earlier programs had another."""
        async with self.sandboxes.of(ctx) as box:
            is_news = box.is_news  # a subagent that is told may clear it
            token = PROGRAM_BOX.set(box)
            try:
                outcome = await call_next(replace(self, box=box))
            finally:
                PROGRAM_BOX.reset(token)
        if not (is_news and isinstance(outcome, ToolResult)):
            return outcome
        box.is_news = False
        return replace(outcome, content=(Text(f"[{REPLACED}]"), *outcome.content))

    async def open(
        self, functions: Sequence[str], seconds: float, saved: bytes | None = None, /
    ) -> Interpreter:
        """Start the worker, and wait until it is ready."""
        box = self.box or await self.sandboxes.new()
        async with AsyncExitStack() as stack:
            command = await run_in_thread(lambda: box.start(["-c", worker_source()]), abandon=False)
            session = Session(command)
            stack.push_async_callback(session.aclose)
            try:
                await session.set_up(functions, saved, effects=True, memory=self.memory)
            except SandboxError as error:
                raise ToolError(f"{error} The template needs Python 3.11 or later.") from error
            stack.pop_all()
        return session

    async def aclose(self) -> None:
        """Kill the sandboxes."""
        await self.sandboxes.aclose()

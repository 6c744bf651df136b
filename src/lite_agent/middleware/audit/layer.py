"""The middleware: what is recorded, and where a run waits for the disk.

`on_event` only queues, and the async hooks wait. It has to wait itself in the two places that no
async hook follows: the run's last event, and a decision by a layer inside this one.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import anyio

from lite_agent.core import (
    ConfigError,
    Context,
    Event,
    NextToolCall,
    RunResult,
    StorageError,
    ToolCall,
    ToolContext,
    ToolOutcome,
    UserMessage,
)
from lite_agent.core.events import Steer, ToolUse

if TYPE_CHECKING:
    from lite_agent.middleware.audit.writer import Account

_DELTAS = ("text_delta", "reasoning_delta", "tool_call_delta")


@dataclass(slots=True)
class _Run:
    account: Account
    passed: list[str] = field(default_factory=list)
    """The ids of the calls that are now further in than this layer."""


class Audit:
    """Records prompts and events in a hash-chained JSON Lines file. Put it last in the list.

    No tool runs before its call and its permission decision are on disk. If that fails, or takes
    over `timeout` seconds, the run fails with `StorageError`. With a `key`, the hashes are HMACs.
    A file is rotated at `max_bytes`. The `redact_` options add to the secrets that are left out.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        key: str | bytes | None = None,
        max_bytes: int | None = 64 * 1024 * 1024,
        deltas: bool = False,
        redact_keys: Iterable[str] = (),
        redact_values: Iterable[str] = (),
        redact_patterns: Iterable[str | re.Pattern[str]] = (),
        timeout: float = 10.0,
    ) -> None:
        from lite_agent.middleware.audit import chain, files, redaction, writer

        if max_bytes is not None and (type(max_bytes) is not int or max_bytes < 1):
            raise ConfigError(f"max_bytes= is a whole number above 0, or None; not {max_bytes!r}.")
        if not isinstance(timeout, int | float) or not 0 < timeout <= 86400:
            raise ConfigError(f"timeout= is in seconds, above 0 and up to a day; not {timeout!r}.")
        secret = chain.as_key(key)
        redactor = redaction.Redactor(redact_keys, redact_values, redact_patterns)
        if secret is not None:
            redactor.hide(secret.decode(errors="surrogateescape"))
        self._writer = writer.Writer(files.located(path), secret, max_bytes, redactor)
        self._deltas = deltas
        self._timeout = timeout

    def on_prompt(self, ctx: Context[Any], message: UserMessage) -> None:
        """Record what the caller said."""
        self._record(ctx, Steer(message), "prompt")

    async def before_agent(self, ctx: Context[Any]) -> None:
        """Find out that the log cannot be written before a model is paid for."""
        await self._written(ctx)

    async def wrap_tool_call(
        self, ctx: ToolContext[Any], call: ToolCall, call_next: NextToolCall
    ) -> ToolOutcome:
        """Let a call go on once it is on disk, with all that led to it."""
        self._record(ctx, ToolUse(call, ctx.parent_id), "tool_attempt")
        await self._written(ctx)
        run = self._run(ctx)
        run.passed.append(ctx.tool_call.id)
        try:
            return await call_next(call)
        finally:
            run.passed.remove(ctx.tool_call.id)

    async def before_model(self, ctx: Context[Any]) -> None:
        """Fail a run that has lost a record."""
        if self._run(ctx).account.failure:
            await self._written(ctx)

    async def after_agent(self, ctx: Context[Any], result: RunResult[Any]) -> None:
        """Let no run succeed whose records were lost."""
        await self._written(ctx)

    def on_event(self, ctx: Context[Any], event: Event) -> None:
        """Record an event."""
        if event.type in _DELTAS and not self._deltas:
            return
        self._record(ctx, event, event.type)
        run = self._run(ctx)
        if event.type in ("done", "error"):
            self._writer.wait(run.account, self._timeout)
        elif _lets_run(event) in run.passed:
            try:
                self._writer.wait(run.account, self._timeout)
            except StorageError:
                ctx.stop("aborted")  # no tool starts now, and `after_agent` raises the error

    def _run(self, ctx: Context[Any]) -> _Run:
        if self not in ctx.scratch:
            from lite_agent.middleware.audit.writer import Account

            ctx.scratch[self] = _Run(Account(ctx.session_id, ctx.run_id))
        run: _Run = ctx.scratch[self]
        return run

    def _record(self, ctx: Context[Any], event: Event, kind: str) -> None:
        account = self._run(ctx).account
        try:
            self._writer.submit(account, kind, event.time or time.time(), event.to_json())
        except Exception as error:  # from `on_event`, it would only be logged
            account.failure = account.failure or f"a {kind} event was not recorded ({error})"

    async def _written(self, ctx: Context[Any]) -> None:
        account = self._run(ctx).account
        if account.unwritten or account.failure:
            await anyio.to_thread.run_sync(
                self._writer.wait,
                account,
                self._timeout,
                abandon_on_cancel=True,
                limiter=anyio.CapacityLimiter(1),  # tools can fill the default one
            )


def _lets_run(event: Event) -> str | None:
    """The id of the call, if this event can be the last before its tool runs."""
    if event.type == "permission_decision" and not (event.effect == "deny" and event.enforced):
        return event.call.id
    if event.type == "approval_resolved" and event.decision.type == "approve":
        return event.pending.call.id
    return None

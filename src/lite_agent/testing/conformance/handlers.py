"""What the suites of the two kinds of handler share."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import anyio

from lite_agent.core import DecisionError, Pending, ToolCall, ToolContext, as_decision
from lite_agent.testing.conformance.cancelling import (
    CANCEL_HINT,
    Cancel,
    cancel_midway,
    check_cancel,
)
from lite_agent.testing.conformance.kit import Case, Suite, show
from lite_agent.testing.conformance.staging import (
    AWKWARD_ARGUMENTS,
    AWKWARD_TEXT,
    add_close_rule,
    awaited,
    method,
    run_at_gate,
)

Consult = Callable[[Awaitable[object], Pending], Awaitable[object]]

_PATIENCE = 1.0


@dataclass(frozen=True, slots=True)
class Request:
    """What a person is asked."""

    prompt: str
    options: tuple[str, ...] = ()
    arguments: Mapping[str, Any] = field(default_factory=dict)
    expires_in: float | None = None


@dataclass(frozen=True, slots=True)
class Role:
    """A kind of handler: its method, what that returns, and how the kernel comes to call it."""

    method: str
    returns: tuple[type, ...]
    returns_in_words: str
    tool: str
    usual: Request
    usually_says: object
    put: Callable[[ToolContext[Any], ToolCall, Request, Any], Awaitable[object]]

    async def make(self, case: Case) -> Any:
        """A handler whose person, if the factory can script one, agrees."""
        return await (case.make(says=self.usually_says) if _takes_says(case) else case.make())

    async def ask(
        self, case: Case, handler: object, *requests: Request, consult: Consult | None = None
    ) -> list[object]:
        """Put requests to the handler in one run, and give what it returned."""
        waiting, returned = list(requests or [self.usual]), []

        async def reply(ctx: ToolContext[Any], pending: Pending) -> object:
            case.step(f"await handler.{self.method}(ctx, {show(pending)})", kind=self.method)
            value = await awaited(
                case, method(case, handler, self.method)(ctx, pending), self.method
            )
            returned.append(value)
            return value

        async def consulted(ctx: ToolContext[Any], pending: Pending) -> None:
            replying = reply(ctx, pending)
            await (consult(replying, pending) if consult else replying)

        async def put(ctx: ToolContext[Any], call: ToolCall) -> None:
            await self.put(ctx, call, waiting.pop(0), SimpleNamespace(**{self.method: consulted}))

        await run_at_gate(case, [ToolCall("", self.tool, it.arguments) for it in waiting], put)
        return returned

    async def hear(self, case: Case, says: object, request: Request | None = None) -> object:
        """What the handler returns when its person says this; None if it waits on."""
        if not _takes_says(case):
            case.not_offered("the factory has no parameter `says`")
        case.step(f"handler = factory(says={show(says)})")
        handler = await case.make(says=says)

        async def patiently(replying: Awaitable[object], _: Pending) -> None:
            with anyio.move_on_after(_PATIENCE if says is None else None):
                await replying

        returned = await self.ask(case, handler, request or self.usual, consult=patiently)
        return returned[0] if returned else None

    async def decides(self, case: Case, handler: object, *requests: Request) -> None:
        """Fail unless each request gets something that the kernel takes."""

        async def check(replying: Awaitable[object], pending: Pending) -> None:
            value = await replying
            if value is None:
                return
            if not isinstance(value, self.returns):
                case.fail(self.returns_in_words, show(value))
            try:
                as_decision(value, pending)
            except DecisionError as error:
                case.fail("a decision that can be stored", str(error))

        await self.ask(case, handler, *requests, consult=check)


def _takes_says(case: Case) -> bool:
    try:
        return "says" in inspect.signature(case.trial.factory).parameters
    except ValueError:  # a built-in has no signature
        return False


def add_value_rules(suite: Suite, role: Role, awkward: Sequence[Request]) -> None:
    """Add the rules on what a handler is given and returns."""

    @suite.rule(
        "decision",
        f"`{role.method}` is async, and returns {role.returns_in_words}, which can be stored.",
        hint="The kernel takes anything else for a refusal. `by` and `reason` are strings.",
    )
    async def _decision(case: Case) -> None:
        await role.decides(case, await role.make(case))

    @suite.rule(
        "awkward",
        "It takes any request: empty, long, with markup, or with arguments of any JSON type.",
        hint="The model wrote the request. Keep it out of format strings, and expect no argument.",
    )
    async def _awkward(case: Case) -> None:
        shared = (
            Request(AWKWARD_TEXT, arguments=AWKWARD_ARGUMENTS),
            Request("long " * 2_000, arguments={"text": "long " * 2_000}),
            Request("Before tomorrow?", expires_in=86_400),
        )
        for request in (*awkward, *shared):
            await role.decides(case, await role.make(case), request)

    @suite.rule(
        "unchanged",
        "It does not change the request.",
        hint="Redact or edit a copy: the request is stored, and its call is what will run.",
    )
    async def _unchanged(case: Case) -> None:
        async def check(replying: Awaitable[object], pending: Pending) -> None:
            before = deepcopy(pending.call.arguments)
            await replying
            case.equal(pending.call.arguments, before, "the call's arguments afterwards")

        secret = Request("Log in?", arguments={"password": "swordfish", "text": "long " * 200})
        for request in (role.usual, secret):
            await role.ask(case, await role.make(case), request, consult=check)


def add_life_rules(suite: Suite, role: Role) -> None:
    """Add the rules on how one handler serves many requests."""

    @suite.rule(
        "again",
        "One handler serves one request after another.",
        hint="Make a new future or event for each request, and release locks in `finally`.",
    )
    async def _again(case: Case) -> None:
        await role.decides(case, await role.make(case), *[role.usual] * 3)

    @suite.rule(
        "concurrent",
        "One handler serves several runs at once.",
        hint="Only a single run asks one at a time. Keep what waits in a dict, by `pending.id`.",
    )
    async def _concurrent(case: Case) -> None:
        handler = await role.make(case)
        case.step("# three runs at once:")
        async with anyio.create_task_group() as tasks:
            for _ in range(3):
                tasks.start_soon(role.decides, case, handler)

    @suite.rule(
        "cancel",
        "If it waits, it can be cancelled, as at an expiry; it then serves the next request.",
        hint=CANCEL_HINT,
    )
    async def _cancel(case: Case) -> None:
        handler = await role.make(case)

        async def attempt(turns: int) -> Cancel:
            cancels = []

            async def cancel(replying: Awaitable[object], _: Pending) -> None:
                cancels.append(await cancel_midway(replying, turns))

            await role.ask(case, handler, consult=cancel)
            return cancels[0]

        await check_cancel(case, attempt)
        await role.decides(case, handler)

    add_close_rule(suite, role.make, role.decides)
    suite.on_trio(_again)

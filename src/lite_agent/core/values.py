"""The small values that strategies take and return."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal

from lite_agent.core.history import History
from lite_agent.core.messages import Message
from lite_agent.foundation.frozen import frozen, frozen_by_keyword


@frozen_by_keyword
class Security:
    """What a tool says that it can reach, for policies to judge. Nothing enforces it."""

    network: Literal["none", "loopback", "any"]
    filesystem: Literal["none", "workspace", "any"]
    effects: Literal["none", "workspace", "external"]


@frozen_by_keyword
class Traits:
    """How the kernel may treat a tool."""

    idempotent: bool = False
    """Running a call twice is as good as once, so it is run again after a crash."""
    resumable: bool = False
    """All its effects go through its context, so it is entered again after a wait or a crash."""
    sequential: bool = False
    """It runs alone: after the calls before it, and before those after it."""
    internal: bool = False
    """Gates let it pass: it only talks to the agent's caller, or forwards through `ctx.call`."""
    timeout: float | None = None
    """Seconds after which the call is cancelled and answered with an error."""
    security: Security | None = None


@frozen
class Splice:
    """An edit of a history: `messages` take the place of `history[start:stop]`."""

    start: int
    stop: int
    messages: tuple[Message, ...] = ()


def spliced(history: History, splices: Sequence[Splice]) -> History:
    """Apply edits that are in order and apart, or raise `ValueError`."""
    if not splices:
        return history
    start = position = max(splices[0].start, 0)
    rest: list[Message] = []
    for splice in splices:
        if not position <= splice.start <= splice.stop <= len(history):
            raise ValueError(
                f"the splice {splice.start}:{splice.stop} is out of order, overlaps another, "
                f"or leaves the {len(history)} messages"
            )
        rest += [*history[position : splice.start], *splice.messages]
        position = splice.stop
    return history.replaced_from(start, [*rest, *history[position:]])


@frozen
class Verdict:
    """What a policy says of a call, and the rule that decided."""

    effect: Literal["allow", "ask", "deny"]
    rule: str
    reason: str = ""


@frozen
class Command:
    """A program to start. None for `cwd` or `env` means those of this process."""

    argv: tuple[str, ...]
    cwd: str | None = None
    env: Mapping[str, str] | None = None


@frozen
class SessionInfo:
    """A stored session, and when it was last written. `updated_at` has a time zone."""

    id: str
    updated_at: datetime

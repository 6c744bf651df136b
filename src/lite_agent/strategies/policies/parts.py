"""Arguments that are judged part by part, such as the commands of a command line.

A call is allowed by such rules only if each part is, though each may be by another rule. It is
denied, or asked about, if any part is.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypeAlias

from lite_agent.core import ToolCall, ToolContext

Effect: TypeAlias = Literal["allow", "ask", "deny"]

Match: TypeAlias = bool | None
"""None is "it may, but that cannot be told". That never allows, and makes a guard ask."""


class Part(Protocol):
    """One thing that a call would do."""

    @property
    def text(self) -> str:
        """What to call it when a decision is explained."""

    @property
    def keys(self) -> Sequence[str] | None:
        """For the index: only patterns whose `prefix` begins one of these can match. None: any."""


class Splitter(Protocol):
    """Finds a call's parts. It is hashable, and equal for all patterns that split alike."""

    def parts(self, ctx: ToolContext[Any], call: ToolCall, /) -> Sequence[Part]:
        """The parts; none if the call has no such argument."""


class Pattern(Protocol):
    """What one rule says of parts."""

    @property
    def splitter(self) -> Splitter:
        """Who finds them."""

    @property
    def prefix(self) -> str:
        """Literal text that a matching part has at the start of one of its `keys`."""

    def matches(self, part: Any, effect: Effect, /) -> Match:
        """Whether a rule of this effect applies: strictly for `allow`, widely for the others."""

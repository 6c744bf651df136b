"""What a service gets, and what comes of calling one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from lite_agent.core import ToolError

Code: TypeAlias = Literal[
    "bad_request",
    "unauthorized",
    "forbidden",
    "not_found",
    "too_large",
    "busy",
    "timeout",
    "failed",
]


@dataclass(frozen=True, slots=True)
class ServiceRequest:
    """A call to a service. The caller chose `path` and `args`; the host vouches for the rest."""

    path: str
    args: Mapping[str, Any]
    session_id: str
    context: Mapping[str, str]
    """The ids that the host has bound to the session, such as a user's or a tenant's."""
    log_id: str = field(default="", compare=False)
    """Differs for a new session of the same id. Empty if it is not stored, or calls by a token."""


Service: TypeAlias = Callable[[ServiceRequest], object]
"""A function, sync or async, whose result has a JSON form. `ToolError` tells the caller why not."""


class GatewayError(ToolError):
    """A call was refused, or failed. The message is safe to show to the caller."""

    def __init__(self, message: str, code: Code = "failed") -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True, slots=True)
class Call:
    """One call of a batch."""

    path: str
    args: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Outcome:
    """What came of one call of a batch."""

    ok: bool
    value: Any = None
    error: str | None = None

"""`Structured`: an output's type, with the way to get it and a validator."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar, get_args, overload

from lite_agent.core import ConfigError, Context

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Way: TypeAlias = Literal["tool", "native", "prompt"]
Validator: TypeAlias = Callable[[Context[Any], T], T | Awaitable[T | None] | None]


class Structured(Generic[T_co]):
    """For `output=`: a type or a JSON Schema, and how the model is to give it.

    It comes `by` a tool call, as text that the vendor holds to the schema ("native"), or as text
    that the prompt asks for. `validator(ctx, output)`, sync or async, raises `ToolError` to send an
    answer back. It returns None, or a value to take the answer's place.
    """

    @overload
    def __init__(
        self: Structured[Any],
        type: Mapping[str, Any],
        /,
        *,
        by: Way = "tool",
        validator: Validator[Any] | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self, type: TypeForm[T_co], /, *, by: Way = "tool", validator: Validator[T_co] | None = None
    ) -> None: ...
    def __init__(
        self, type: Any, /, *, by: Way = "tool", validator: Validator[Any] | None = None
    ) -> None:
        if by not in get_args(Way):
            raise ConfigError(f"by= is tool, native or prompt, not {by!r}.")
        if validator is not None and not callable(validator):
            raise ConfigError(f"validator= takes a function of (ctx, output), not {validator!r}.")
        self.type: Any = type
        self.by: Way = by
        self.validator: Validator[Any] | None = validator

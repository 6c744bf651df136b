"""`Structured`: an output's type, with the way to get it and a validator."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, TypeVar, get_args, overload

from lite_agent.core import ConfigError, Context

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")
Way: TypeAlias = Literal["tool", "native", "prompt"]
Validator: TypeAlias = Callable[[Context[Any], T], T | Awaitable[T | None] | None]


class OutputSpec(NamedTuple):
    """What `Structured` was given."""

    type: Any
    by: Way = "tool"
    validator: Validator[Any] | None = None


# To a type checker the result is the type itself, so each `output=` needs only one signature.
@overload
def Structured(
    type: Mapping[str, Any], /, *, by: Way = "tool", validator: Validator[Any] | None = None
) -> TypeForm[Any]: ...
@overload
def Structured(
    type: TypeForm[T], /, *, by: Way = "tool", validator: Validator[T] | None = None
) -> TypeForm[T]: ...
def Structured(type: Any, /, *, by: Way = "tool", validator: Validator[Any] | None = None) -> Any:
    """For `output=`: a type or a JSON Schema, and how the model is to give it.

    It comes `by` a tool call, as text that the vendor holds to the schema ("native"), or as text
    that the prompt asks for. `validator(ctx, output)`, sync or async, raises `ToolError` to send an
    answer back. It returns None, or a value to take the answer's place.
    """
    if isinstance(type, OutputSpec):
        raise ConfigError("Structured takes a type, not another Structured. Give one all options.")
    if by not in get_args(Way):
        raise ConfigError(f"by= is tool, native or prompt, not {by!r}.")
    if validator is not None and not callable(validator):
        raise ConfigError(f"validator= takes a function of (ctx, output), not {validator!r}.")
    return OutputSpec(type, by, validator)

"""Middleware: any object with one or more of these methods. List order is outer to inner.

```python
async def wrap_run(self, ctx, call_next) -> StopReason
async def wrap_model_call(self, ctx, request, call_next) -> ModelResponse
async def wrap_tool_call(self, ctx, call, call_next) -> ToolResult | Pending
async def on_prompt(self, ctx, message) -> Prompt | None   # before it is logged
async def before_agent(self, ctx) -> None
async def before_model(self, ctx) -> None
async def before_tool(self, ctx, call) -> None             # past every layer, about to run
async def after_agent(self, ctx, result) -> None           # inner to outer
async def after_run(self, ctx) -> None                     # after the last event, whatever it is
def on_event(self, ctx, event) -> None
```
"""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import fields
from functools import partial
from typing import Any, TypeAlias, TypeVar

from lite_agent.core.decisions import Pending
from lite_agent.core.errors import ConfigError
from lite_agent.core.frozen import frozen
from lite_agent.core.messages import ToolCall, ToolResult
from lite_agent.core.model import ModelResponse, StopReason, TurnRequest

ToolOutcome: TypeAlias = ToolResult | Pending
"""What a tool call yields."""

NextRun: TypeAlias = Callable[[], Awaitable[StopReason]]
"""The `call_next` of `wrap_run`."""

NextModelCall: TypeAlias = Callable[[TurnRequest], Awaitable[ModelResponse]]
"""The `call_next` of `wrap_model_call`."""

NextToolCall: TypeAlias = Callable[[ToolCall], Awaitable[ToolOutcome]]
"""The `call_next` of `wrap_tool_call`."""

Hook: TypeAlias = Callable[..., Any]
T = TypeVar("T")


@frozen
class Hooks:
    """The bound methods of a list of middleware, found once."""

    wrap_run: tuple[Hook, ...]
    wrap_model_call: tuple[Hook, ...]
    wrap_tool_call: tuple[Hook, ...]
    on_prompt: tuple[Hook, ...]
    before_agent: tuple[Hook, ...]
    before_model: tuple[Hook, ...]
    before_tool: tuple[Hook, ...]
    after_agent: tuple[Hook, ...]
    after_run: tuple[Hook, ...]
    on_event: tuple[Hook, ...]

    @classmethod
    def of(cls, middleware: Iterable[object]) -> Hooks:
        """Bind the hooks, or raise `ConfigError` for a layer that could never be called."""
        found: dict[str, list[Hook]] = {item.name: [] for item in fields(cls)}
        for layer in middleware:
            if isinstance(layer, type):
                raise ConfigError(f"Middleware is an instance: write {layer.__name__}().")
            hooks = {name: hook for name in found if (hook := getattr(layer, name, None))}
            if not hooks:
                raise ConfigError(f"{layer!r} is no middleware: it has none of {', '.join(found)}.")
            if inspect.iscoroutinefunction(hooks.get("on_event")):
                raise ConfigError(
                    f"{type(layer).__name__}.on_event must be a plain def: nothing waits for it."
                )
            for name, hook in hooks.items():
                found[name].append(hook)
        found["after_agent"].reverse()
        found["after_run"].reverse()
        return cls(**{name: tuple(hooks) for name, hooks in found.items()})


def onion(
    layers: Sequence[Hook], context: Callable[..., object], innermost: Callable[..., Awaitable[T]]
) -> Callable[..., Awaitable[T]]:
    """Wrap a step in layers, the first outermost. `context(position, *subject)` is a `ctx`."""
    step = innermost
    for position in reversed(range(len(layers))):
        step = partial(_enter, layers[position], partial(context, position), step)
    return step


def layer_name(layers: Sequence[Hook], position: int) -> str:
    """A name that holds in another process, though layers of other classes come and go."""
    *outer, own = (type(getattr(it, "__self__", it)).__name__ for it in layers[: position + 1])
    return f"{own}#{outer.count(own)}"


async def _enter(layer: Hook, context: Hook, call_next: object, *subject: object) -> Any:
    outcome = await layer(context(*subject), *subject, call_next)
    if outcome is None:
        name = getattr(layer, "__qualname__", layer)
        raise ConfigError(f"{name} returned None; return what `await call_next(...)` gives.")
    return outcome


async def resolved(value: T | Awaitable[T]) -> T:
    """The result of a function that may be sync or async."""
    return await value if inspect.isawaitable(value) else value

"""Middleware: any object with one or more of the hooks in `hook_types`, and the onion they form."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import fields
from functools import lru_cache, partial
from typing import Any, TypeAlias, TypeVar

from lite_agent.core.errors import ConfigError
from lite_agent.foundation.frozen import frozen

Hook: TypeAlias = Callable[..., Any]
T = TypeVar("T")


@frozen
class Hooks:
    """The bound methods of a list of middleware, found once."""

    wrap_run: tuple[Hook, ...]
    wrap_model_call: tuple[Hook, ...]
    wrap_side_call: tuple[Hook, ...]
    wrap_tool_call: tuple[Hook, ...]
    wrap_subagent: tuple[Hook, ...]
    get_tools: tuple[Hook, ...]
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
            _refuse_misspelt_hooks(layer, missing=tuple(found.keys() - hooks.keys()))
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


def _refuse_misspelt_hooks(layer: object, missing: tuple[str, ...]) -> None:
    """A gate whose hook is never called would let everything pass."""
    for name in dir(layer):
        if name.startswith("_") or name in Hooks.__dataclass_fields__:
            continue
        meant = _closest_hook(name, missing)
        if meant and callable(getattr(layer, name, None)):
            raise ConfigError(
                f"{type(layer).__name__}.{name} is no middleware hook, so it is never called. "
                f"Did you mean {meant}? If it is a helper, begin its name with an underscore."
            )


@lru_cache(1024)
def _closest_hook(name: str, hooks: tuple[str, ...]) -> str | None:
    from difflib import get_close_matches

    likeness = 0.6 if name.startswith(("wrap", "awrap")) else 0.8
    return next(iter(get_close_matches(name.lower(), hooks, 1, likeness)), None)


def onion(
    layers: Sequence[Hook], context: Callable[..., object], innermost: Callable[..., Awaitable[T]]
) -> Callable[..., Awaitable[T]]:
    """Wrap a step in layers, the first outermost. `context(position, *subject)` is a `ctx`."""
    step = innermost
    for position in reversed(range(len(layers))):
        step = partial(_enter, layers[position], partial(context, position), step)
    return step


def layers_beyond(layers: Iterable[T], known: Sequence[object]) -> list[T]:
    """Those of the layers that are not among the `known` ones."""
    return [layer for layer in layers if not any(layer is it for it in known)]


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

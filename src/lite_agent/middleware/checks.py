"""A guardrail's check, which is a function or an agent, and its verdict."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Protocol, TypeAlias, runtime_checkable

from lite_agent.core import ConfigError, Context, Event, LiteAgentError, ModelProvider
from lite_agent.foundation.tasks import resolved
from lite_agent.middleware.json_text import escaped, unescaped


@dataclass(frozen=True, slots=True)
class Verdict:
    """What is to happen to a text. Give `text` for a rewrite. A `reason` must not quote it."""

    action: Literal["pass", "rewrite", "retry", "stop"]
    reason: str = ""
    _: KW_ONLY
    text: str | None = None

    def __post_init__(self) -> None:
        if self.action not in ("pass", "rewrite", "retry", "stop"):
            raise ValueError("A verdict's action is 'pass', 'rewrite', 'retry' or 'stop'.")
        if self.action == "rewrite" and not isinstance(self.text, str):
            raise ValueError("A rewrite needs the new words, as `text`.")


@runtime_checkable
class CheckingAgent(Protocol):
    """What a guardrail needs of an `Agent`."""

    @property
    def middleware(self) -> tuple[object, ...]:
        """Its layers."""

    def variant(self, *, middleware: Iterable[object], checkpointer: None) -> Any:
        """The same agent, with these layers and no store."""


Check: TypeAlias = Callable[[Any, str], Verdict | Awaitable[Verdict | None] | None] | CheckingAgent

_PASS = Verdict("pass")


def require_check(name: str, check: object) -> None:
    """Raise `ConfigError` for what cannot be a check."""
    if isinstance(check, CheckingAgent):
        from lite_agent.middleware.audit.layer import Audit

        if any(isinstance(layer, Audit) for layer in check.middleware):
            raise ConfigError(
                f"The agent in {name}= has an Audit, which would record what it withholds. "
                "Give the Audit to the guarded agent only."
            )
    elif not callable(check):
        raise ConfigError(f"{name}= takes a function of (ctx, text) or an Agent, not {check!r}.")
    else:
        try:  # a decorator may supply parameters of the function that it wraps
            inspect.signature(check, follow_wrapped=False).bind(None, "")
        except ValueError:  # some built-in functions have no signature
            pass
        except TypeError as error:
            raise ConfigError(f"{name}= takes a function of (ctx, text): {error}.") from None


async def judge(ctx: Context, on: str, check: Check, text: str) -> Verdict:
    """Get a check's verdict, and record it unless it is a function's pass."""
    if not text.strip():
        return _PASS
    shown = unescaped(text)
    try:
        verdict = await (
            resolved(check(ctx, shown)) if callable(check) else _ask_agent(ctx, check, shown)
        )
    except Exception as error:  # its message may quote the text, and it is no fault of the model
        failure = f"The guardrail's check of the {on} failed with {type(error).__name__}."
        raise LiteAgentError(f"{failure} The details are in this error's __cause__.") from error
    if verdict is None:
        return _PASS
    if not isinstance(verdict, Verdict):
        raise ConfigError(f"A check returns a Verdict or None, not {type(verdict).__name__}.")
    if verdict.action != "pass" or not callable(check):
        reason = verdict.reason if callable(check) else ""
        record = {"on": on, "action": verdict.action, "reason": reason}
        ctx.append("guardrail", {"v": 1, **record})
        ctx.emit("guardrail", record)
    if verdict.text and shown != text:
        return replace(verdict, text=escaped(verdict.text))
    return verdict


async def _ask_agent(ctx: Context, agent: CheckingAgent, text: str) -> object:
    unstored = agent.variant(middleware=[_ChargeTo(ctx), *agent.middleware], checkpointer=None)
    return (await unstored.send(text, deps=ctx.deps, output=Verdict)).output


class _ChargeTo:
    """Counts a checking agent's usage for the guarded run, however the check ends."""

    def __init__(self, guarded: Context) -> None:
        self._guarded = guarded
        self._providers: dict[str, ModelProvider] = {}

    def on_event(self, ctx: Context, event: Event) -> None:
        if event.type == "model_call_end" and ctx.last_model:
            self._providers[ctx.last_model.model] = ctx.last_model

    def after_run(self, ctx: Context) -> None:
        for model, usage in ctx.usage_by_model.items():
            self._guarded.spend(self._providers.get(model, model), usage)

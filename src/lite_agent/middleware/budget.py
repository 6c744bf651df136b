"""Limits on what a run may spend."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar

import anyio

from lite_agent.core import (
    ConfigError,
    Context,
    Event,
    ModelResponse,
    NextModelCall,
    NextRun,
    NextToolCall,
    StopReason,
    ToolCall,
    ToolContext,
    ToolOutcome,
    TurnRequest,
    Usage,
)
from lite_agent.core.events import CompactionEvent, Diagnostic
from lite_agent.middleware.unreported import UnreportedUsage
from lite_agent.strategies.options import require_amount

_LIMITS = ("tokens", "cost", "model_calls", "tool_calls", "seconds")


@dataclass(frozen=True, slots=True)
class Price:
    """What a million tokens cost, in any currency. Cached ones cost as `input` unless given."""

    input: float
    output: float
    _: KW_ONLY
    cached: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        require_amount("input", self.input)
        require_amount("output", self.output)
        for name, rate in (("cached", self.cached), ("cache_write", self.cache_write)):
            if rate is not None:
                require_amount(name, rate)

    def of(self, usage: Usage) -> float:
        """What this usage costs."""
        fresh = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
        cached = self.input if self.cached is None else self.cached
        written = self.input if self.cache_write is None else self.cache_write
        total = fresh * self.input + usage.output_tokens * self.output
        return (total + usage.cached_tokens * cached + usage.cache_write_tokens * written) / 1e6


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Budget:
    """Ends a run as `budget` when it reaches a limit. Subagents count too.

    Tokens and cost are known only after a model call, so the call that crosses a limit completes,
    and so do its tools. Tokens that a server does not report are estimated. Time is a hard limit:
    it cancels whatever is running.
    """

    outlasts_handoff: ClassVar[bool] = True

    tokens: int | None = None
    cost: float | None = None
    prices: Mapping[str, Price] = field(default_factory=dict)
    """By model name. With a limit on `cost`, a model without a price is a `ConfigError`."""
    model_calls: int | None = None
    tool_calls: int | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        given = [name for name in _LIMITS if getattr(self, name) is not None]
        if not given:
            raise ConfigError(f"A Budget needs at least one limit: {', '.join(_LIMITS)}.")
        for name in given:
            require_amount(name, getattr(self, name))
        prices = self.prices
        if not (
            isinstance(prices, Mapping) and all(isinstance(prices[it], Price) for it in prices)
        ):
            raise ConfigError(f"prices= maps each model's name to a Price, not {prices!r}.")

    async def wrap_run(self, ctx: Context, call_next: NextRun) -> StopReason:
        """Hold the run to its time."""
        if self.seconds is None:
            return await call_next()
        deadline = ctx.scratch.setdefault((self, "deadline"), anyio.current_time() + self.seconds)
        with anyio.CancelScope(deadline=deadline):
            return await call_next()
        self._stop(ctx, f"{self.seconds:g} seconds")
        return "budget"

    async def wrap_subagent(self, ctx: Context, call_next: NextRun) -> StopReason:
        """Hold a subagent to the same deadline: one in the background outlives `wrap_run`."""
        return await self.wrap_run(ctx, call_next)

    def before_model(self, ctx: Context) -> None:
        """Let no turn begin past a limit, lest a layer further out pay for a summary first."""
        self._check(ctx)

    async def wrap_model_call(
        self, ctx: Context, request: TurnRequest, call_next: NextModelCall
    ) -> ModelResponse:
        """Let no model call start past a limit."""
        if self.cost is not None:
            self._price(request.model.model)
        self._check(ctx)
        self._unreported(ctx).see_request(ctx, request)
        return await call_next(request)

    async def wrap_tool_call(
        self, ctx: ToolContext, call: ToolCall, call_next: NextToolCall
    ) -> ToolOutcome:
        """Count calls, at any depth."""
        if self.tool_calls is None or ctx.tool.traits.internal:
            return await call_next(call)
        count = ctx.scratch[self] = ctx.scratch.get(self, 0) + 1
        if count > self.tool_calls:
            return call.error(f"The call was not run: the budget is {self.tool_calls} tool calls.")
        return await call_next(call)

    def on_event(self, ctx: Context, event: Event) -> None:
        """Check before the model calls that do not pass this layer, or have passed it already.

        Those are a subagent's, and the one for which a layer further in has had a summary written.
        """
        if self.tokens is not None or self.cost is not None:
            self._unreported(ctx).see_event(ctx, event)
        is_subagents_turn = event.type == "turn_start" and event.agent_id is not None
        if is_subagents_turn or (isinstance(event, CompactionEvent) and event.reason != "manual"):
            try:
                self._check(ctx)
            except ConfigError as error:  # nothing can be raised from here
                self._stop(ctx, f"cost, which cannot be counted: {error}")

    def _unreported(self, ctx: Context) -> UnreportedUsage:
        if (self, "unreported") not in ctx.scratch:
            ctx.scratch[self, "unreported"] = UnreportedUsage()
        unreported: UnreportedUsage = ctx.scratch[self, "unreported"]
        return unreported

    def _check(self, ctx: Context) -> None:
        by_model = [*ctx.usage_by_model.items(), *self._unreported(ctx).by_model.items()]
        usage = sum((used for _, used in by_model), Usage())
        if self.tokens is not None and usage.total_tokens >= self.tokens:
            self._stop(ctx, f"{self.tokens} tokens")
        elif self.model_calls is not None and usage.model_calls >= self.model_calls:
            self._stop(ctx, f"{self.model_calls} model calls")
        elif self.tool_calls is not None and ctx.scratch.get(self, 0) > self.tool_calls:
            self._stop(ctx, f"{self.tool_calls} tool calls")
        elif self.cost is not None:
            spent = sum(self._price(name).of(used) for name, used in by_model)
            if spent >= self.cost:
                self._stop(ctx, f"{self.cost:g} in cost")

    def _price(self, model: str) -> Price:
        if model not in self.prices:
            raise ConfigError(f"The Budget has no price for {model!r}; add it to prices=.")
        return self.prices[model]

    def _stop(self, ctx: Context, limit: str) -> None:
        if not ctx.stopping:
            ctx.stop("budget")
            ctx.publish(Diagnostic("budget", f"The run has reached its budget of {limit}."))

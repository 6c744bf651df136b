"""How full one model's window is, in one run.

Sizes are in *estimated* tokens, as compactors count them; `scale` turns them into the model's.
The scale, and a window that an error stated, are kept in the session's log. What was only guessed
from a refusal, which may have been about bytes or pictures, lasts for the run. So does a rate
limit that is below the window, since an account's limits change.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

import anyio

from lite_agent.core import (
    Context,
    History,
    ModelProvider,
    ModelResponse,
    TurnRequest,
    UserMessage,
    VendorBlock,
)
from lite_agent.core.events import Diagnostic
from lite_agent.middleware.context.overflow import allowance, stated
from lite_agent.strategies.compactors.job import cause
from lite_agent.strategies.compactors.tokens import estimate_tokens, request_tokens

_MAX_REPLY_RESERVE = 16_384
_ABILITY_SECONDS = 10
_WITHOUT = {
    "context_window": "The provider did not tell its window (pass window= to state it)",
    "count_tokens": "Tokens are estimated, as the provider could not count them",
}
_SMOOTHING = 200
"""Added to both sides of the ratio, so that a template's fixed tokens do not pass for a rate."""
_LEAST_SCALE, _MOST_SCALE = 0.4, 6.0
"""A ratio outside these is no measure: a cut prompt, a count without the cache, a made-up one."""


class Gauge:
    """Measures requests, and learns from what becomes of them."""

    def __init__(self, ctx: Context[Any], model: ModelProvider, window: int | None) -> None:
        self.model = model
        self._kind = f"context:{model.model}"
        self._stored = (ctx.entries(self._kind) or [{"scale": 1.0, "window": None}])[-1]
        self.scale: float = self._stored["scale"]
        self.overhead = 0
        """What the system prompt, the tools and the codec add to the messages."""
        self.floor = 0
        """Below this size, compacting again would gain too little."""
        self.window: int | None = window or self._stored["window"]
        # The provider is asked twice, as some servers are recognised by their first reply.
        self._questions_left = 0 if window else 2
        self._ceiling: int | None = None  # guessed from a refusal; it includes the overhead
        self._max_tokens: int | None = None
        self._overhead_of: tuple[object, ...] = ()
        self._failed_abilities: set[str] = set()

    @property
    def limit(self) -> int | None:
        """The model's tokens that a request may have, and leave room for its reply."""
        if self.window is None:
            return None
        reply = self._max_tokens or min(self.window // 8, _MAX_REPLY_RESERVE)
        return self.window - min(reply, self.window // 2)

    @property
    def room(self) -> int | None:
        """The size that the messages may have."""
        limit, most = self.limit, self._ceiling
        if limit is not None:
            by_window = int(limit / self.scale)
            most = min(most, by_window) if most else by_window
        return None if most is None else max(most - self.overhead, 0)

    def tokens(self, size: int) -> int:
        """The model's tokens in a request whose messages have this size."""
        return round((size + self.overhead) * self.scale)

    def read(self, request: TurnRequest) -> None:
        """Take note of all in a request but its messages."""
        self._max_tokens = request.settings.max_tokens
        fixed = (request.system, request.tools, request.codec)
        if fixed != self._overhead_of:
            sample = replace(request, messages=History([UserMessage.of(".")]))
            self.overhead = request_tokens(request.codec.encode(sample))
            self._overhead_of = fixed

    async def find_window(self, ctx: Context[Any]) -> None:
        """Ask the provider, unless the window was given."""
        if self._questions_left:
            self._questions_left -= 1
            if window := await self._ask(ctx, "context_window", lambda ability: ability()):
                self.window, self._questions_left = window, 0

    async def count(self, ctx: Context[Any], request: TurnRequest) -> int | None:
        """Have the provider count a request, if it can."""
        tokens = await self._ask(ctx, "count_tokens", lambda it: it(request.codec.encode(request)))
        if tokens:
            self._calibrate(ctx, estimate_tokens(request.messages), tokens)
        return tokens

    async def _ask(
        self, ctx: Context[Any], name: str, use: Callable[[Any], Awaitable[int | None]]
    ) -> int | None:
        ability = getattr(self.model, name, None)
        if ability is None or name in self._failed_abilities:
            return None
        try:
            with anyio.fail_after(_ABILITY_SECONDS):
                number = await use(ability)
            if number is not None and (type(number) is not int or number < 1):
                raise ValueError(f"{number!r} is no number of tokens")
        except Exception as error:
            self._failed_abilities.add(name)
            ctx.publish(Diagnostic("ability_failed", f"{_WITHOUT[name]}: {cause(error)}"))
            return None
        return number

    def accepted(self, ctx: Context[Any], size: int, response: ModelResponse) -> None:
        """Learn from a reply to messages of this size."""
        for part in response.message.parts:
            if isinstance(part, VendorBlock):  # a server's own tools add to the input
                return
        self._calibrate(ctx, size, response.usage.input_tokens)

    def refused(self, ctx: Context[Any], size: int, complaint: str) -> None:
        """Learn from an overflow. Afterwards `room` is less than `size`."""
        window, used = stated(complaint)
        if used:
            self._calibrate(ctx, size, used)
        if window and window != self.window:
            self.window, self._questions_left = min(window, self.window or window), 0
            self._store(ctx, window=window)
        if allowed := allowance(complaint):
            self.window, self._questions_left = min(allowed, self.window or allowed), 0
        self.floor = 0
        if self.room is None or self.room >= size:
            self._ceiling = self.overhead + size * 4 // 5

    def _calibrate(self, ctx: Context[Any], size: int, tokens: int) -> None:
        estimate = size + self.overhead
        if tokens >= 64 and _LEAST_SCALE <= tokens / max(estimate, 1) <= _MOST_SCALE:
            self.scale = (tokens + _SMOOTHING) / (estimate + _SMOOTHING)
            if abs(self.scale / self._stored["scale"] - 1) > 0.1:
                self._store(ctx)

    def _store(self, ctx: Context[Any], **changes: int) -> None:
        self._stored = {**self._stored, "v": 1, "scale": round(self.scale, 2), **changes}
        ctx.append(self._kind, self._stored)

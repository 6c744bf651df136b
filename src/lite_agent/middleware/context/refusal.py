"""Giving up on a request that no compaction can make fit."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from lite_agent.core import Context, History, ProviderError, TurnRequest
from lite_agent.middleware.context import pins, views
from lite_agent.middleware.context.gauge import Gauge
from lite_agent.strategies.compactors.fit import protected_positions
from lite_agent.strategies.compactors.tokens import estimate_tokens


async def require_room_for_prompt(
    ctx: Context[Any], request: TurnRequest, gauge: Gauge, overflow: ProviderError | None
) -> None:
    """Refuse what no compaction can help, before any is paid for. In doubt, the server decides."""
    if gauge.window is None:
        return
    view = request.messages
    # The server may be asked to count this, and what an outer layer hid must stay hidden.
    facts = pins.gathered(ctx) if views.holds_conversation(ctx, view) else pins.notes_in(view)
    least = History([*facts, *(view[at] for at in sorted(protected_positions(view)))])
    size = estimate_tokens(least)
    if not least or gauge.tokens(size) <= gauge.window:
        return
    tokens = await gauge.count(ctx, replace(request, messages=least))
    if (tokens or size + gauge.overhead) > gauge.window:
        raise cannot_fit(gauge, size, overflow) from overflow


def cannot_fit(gauge: Gauge, size: int, overflow: ProviderError | None) -> ProviderError:
    """The error for messages that cannot be made smaller than `size`."""
    window = f" of {gauge.window:,} tokens" if gauge.window else ""
    return ProviderError(
        f"The request cannot fit the window{window} of {gauge.model.model}. The prompt, the pinned "
        f"facts, the system prompt and the tools take about {gauge.tokens(size):,} tokens that no "
        "compaction can remove. Shorten them, or use a model with a larger window."
        + (f" The server said: {overflow}" if overflow else ""),
        "context_overflow",
        status=overflow.status if overflow else None,
    )

"""A price that the user gives."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from lite_agent.core import Usage
from lite_agent.strategies.options import require_amount


@dataclass(frozen=True, slots=True)
class Price:
    """What a million tokens cost, in dollars. Cached ones cost as `input` unless given."""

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

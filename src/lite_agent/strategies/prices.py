"""Published prices, from the data that `genai-prices` ships. Nothing is fetched."""

from __future__ import annotations

from dataclasses import dataclass

from lite_agent.core import ModelProvider, Usage


@dataclass(frozen=True, slots=True)
class ListPrice:
    """What a vendor asks for a model, in dollars."""

    model: str

    def of(self, usage: Usage, /) -> float:
        """The cost of one call, or `LookupError`."""
        import genai_prices

        tokens = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
        return float(genai_prices.calc_price(tokens, self.model).total_price)


def list_price(model: str, provider: ModelProvider | None) -> ListPrice | None:
    """A model's published price, if there is one."""
    price = ListPrice(model)
    try:
        price.of(Usage())
    except LookupError:
        return None
    return price

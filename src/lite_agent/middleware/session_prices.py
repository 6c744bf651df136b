"""The prices of the models that a session has used, for a `Budget` that spans it.

The log counts tokens by a model's name. A later run may not meet that model's provider or agent
again, so a note says where its price came from.
"""

from __future__ import annotations

from dataclasses import asdict

from lite_agent.core import Context
from lite_agent.middleware.price import Price
from lite_agent.strategies.prices import ListPrice

_KIND = "budget.price"


def noted_prices(ctx: Context) -> dict[str, Price | ListPrice]:
    """The last price that was noted for each model."""
    return {
        note["model"]: Price(**note["own"]) if "own" in note else ListPrice(**note["published"])
        for note in ctx.entries(_KIND)
    }


def note_prices(ctx: Context) -> None:
    """Note those prices of this run's models that are new."""
    noted = noted_prices(ctx)
    for model in ctx.usage_by_model:
        price = ctx.price(model)
        if isinstance(price, Price | ListPrice) and price != noted.get(model):
            source = "own" if isinstance(price, Price) else "published"
            ctx.append(_KIND, {"v": 1, "model": model, source: asdict(price)})

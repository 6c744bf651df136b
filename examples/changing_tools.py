"""Tools that change from turn to turn: `check_out` exists only while the basket holds something.

A call is resolved against the tools that its turn offered, so a model cannot use a hidden one.
"""

from dataclasses import dataclass, field, replace

import anyio

from lite_agent import Agent, Context, ModelProvider, ToolContext, tool
from lite_agent.core import ModelResponse, NextModelCall, TurnRequest
from lite_agent.testing import FakeProvider, call


@dataclass
class Basket:
    items: list[str] = field(default_factory=list)


@tool
async def add_item(ctx: ToolContext[Basket], item: str) -> str:
    """Put an item in the basket."""
    ctx.deps.items.append(item)
    return f"Added {item}."


@tool(sequential=True)
async def check_out(ctx: ToolContext[Basket]) -> str:
    """Order what is in the basket."""
    ordered, ctx.deps.items = ctx.deps.items, []
    return f"Ordered {', '.join(ordered) or 'nothing'}."


class OfferCheckOut:
    """Adds `check_out` to the turns in which it makes sense."""

    async def wrap_model_call(
        self, ctx: Context[Basket], request: TurnRequest, call_next: NextModelCall
    ) -> ModelResponse:
        if ctx.deps.items:
            request = replace(request, tools=[*request.tools, check_out])
        return await call_next(request)


def shop(model: ModelProvider | str) -> Agent[Basket]:
    return Agent(model, tools=[add_item], middleware=[OfferCheckOut()], deps_type=Basket)


async def main() -> None:
    model = FakeProvider([call("add_item", item="tea"), call("check_out"), "Your tea is ordered."])
    result = await shop(model).send("Order some tea.", deps=Basket())
    for turn, request in enumerate(model.requests, 1):
        print(f"Turn {turn} offered {', '.join(offered.name for offered in request.tools)}")
    print(result.text)


if __name__ == "__main__":
    anyio.run(main)

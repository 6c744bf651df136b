"""Tools that change from turn to turn: `check_out` exists only while the basket holds something.

A call is resolved against the tools that its turn offered, so a model cannot use a hidden one.
"""

from dataclasses import dataclass, field

import anyio

from lite_agent import Agent, Context, ModelProvider, Tool, ToolContext, tool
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


class Till:
    """A toolset: it offers `check_out` in the turns in which that makes sense."""

    async def get_tools(self, ctx: Context[Basket]) -> list[Tool]:
        return [check_out] if ctx.deps.items else []


def shop(model: ModelProvider | str) -> Agent[Basket]:
    return Agent(model, tools=[add_item, Till()], deps_type=Basket)


async def main() -> None:
    model = FakeProvider([call("add_item", item="tea"), call("check_out"), "Your tea is ordered."])
    result = await shop(model).send("Order some tea.", deps=Basket())
    for turn, request in enumerate(model.requests, 1):
        print(f"Turn {turn} offered {', '.join(offered.name for offered in request.tools)}")
    print(result.text)


if __name__ == "__main__":
    anyio.run(main)

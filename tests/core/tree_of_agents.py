"""Three agents, each the tool of the one before, whose replies follow from their conversations.

It uses only names that the first release had, so that release can write logs with it too.
"""

from itertools import repeat

from lite_agent import Agent, Pending, ToolContext, tool
from lite_agent.testing import FakeProvider, call
from tests.support import Ask

LEVELS = ("root", "child", "grandchild")


def build(store, effects, gates=LEVELS, *, in_program=False):
    """Each agent pays once and delegates once. The agents in `gates` want payments approved."""

    async def pay(ctx: ToolContext, who: str) -> str:
        effects.append(who)
        ctx.steer(f"{who} has paid")
        return f"paid by {who}"

    @tool(resumable=True)
    async def program(ctx: ToolContext, who: str) -> object:
        paid = await ctx.call("pay", {"who": who})
        return paid if isinstance(paid, Pending) else paid.text

    def agent(level):
        name, is_last = LEVELS[level], level == len(LEVELS) - 1

        def reply(request):
            if len(request.messages) > 1:
                return f"{name} is done"
            payment = call("program" if in_program else "pay", who=name)
            return [payment] if is_last else [call("helper", prompt="Go"), payment]

        helper = [] if is_last else [agent(level + 1).as_tool("helper", "Helps.")]
        return Agent(
            FakeProvider(repeat(reply)),
            tools=[pay, program, *helper],
            middleware=[Ask("pay")] if name in gates else [],
            checkpointer=None if level else store,
        )

    return agent(0)

"""An agent that uses one MCP server's tools, and is itself served as another.

It needs `pip install mcp-server-time`. With `--serve` it is the server, on standard input and
output. Without, it starts that server, and a second agent calls it.
"""

import asyncio
import json
import sys

from lite_agent import Agent
from lite_agent.integrations.mcp import AgentServer, MCPTools
from lite_agent.middleware import Permission
from lite_agent.strategies import Policy
from lite_agent.testing import FakeProvider, call


def read_the_clock(request):
    converted = json.loads(request.messages[-1].text)
    return f"It is {converted['target']['datetime'][11:16]} in Tokyo."


async def serve():
    convert = call(
        "time__convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo"
    )
    clock = Agent(
        FakeProvider([convert, read_the_clock]),  # or "anthropic:claude-sonnet-5-6"
        middleware=[
            MCPTools("time", [sys.executable, "-m", "mcp_server_time", "--local-timezone=UTC"]),
            Permission(Policy(allow=["time__*"], default="deny")),
        ],
    )
    await AgentServer(clock, "ask", "Answers questions about time zones.").serve_stdio()


async def main():
    ask = call("clock__ask", prompt="What time is it in Tokyo at noon UTC?")
    model = FakeProvider([ask, "Done."])
    clock = MCPTools("clock", [sys.executable, __file__, "--serve"])
    async with Agent(model, middleware=[clock]) as agent, agent.run("Ask the clock.") as run:
        async for event in run:
            if event.type == "tool_progress":
                print(f"[{event.message}]")
            if event.type == "tool_result":
                print(event.result.content[0].text)


if __name__ == "__main__":
    asyncio.run(serve() if "--serve" in sys.argv else main())

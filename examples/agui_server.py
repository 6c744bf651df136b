"""An agent for a web page: it streams, asks before it pays, and knows its users by a token.

    lite-agent serve examples/agui_server.py:app
    curl -N localhost:8000 -H 'Authorization: Bearer demo' --json '{"threadId": "t", "runId": "1",
        "messages": [{"id": "m", "role": "user", "content": "Pay."}]}'

The stream ends with an interrupt. Post again with "runId": "2" and
"resume": [{"interruptId": ID, "status": "resolved", "payload": {"approved": true}}].
It needs the `agui` extra.
"""

from hmac import compare_digest
from itertools import repeat

from starlette.requests import Request

from lite_agent import Agent, ModelRequest, ToolCall, ToolContext
from lite_agent.integrations.agui import AgentApp, Caller
from lite_agent.middleware import Permission
from lite_agent.strategies import Policy, SQLiteCheckpointer
from lite_agent.testing import FakeProvider, call

TOKENS = {b"Bearer demo": "ada"}


def authorize(request: Request) -> Caller | None:
    given = request.headers.get("authorization", "").encode()
    name = next((name for token, name in TOKENS.items() if compare_digest(token, given)), None)
    return Caller(name, deps=name) if name else None


async def pay(ctx: ToolContext[str], amount: int) -> str:
    """Pay from the user's account."""
    return f"Paid {amount} for {ctx.deps}."


def reply(request: ModelRequest) -> ToolCall | str:
    last = request.messages[-1]
    return last.text if last.role == "tool" else call("pay", amount=5)


agent = Agent(
    FakeProvider(repeat(reply)),
    tools=[pay],
    middleware=[Permission(Policy(ask=["pay"]))],
    checkpointer=SQLiteCheckpointer("agui-sessions.db"),
)
app = AgentApp(agent, authorize=authorize)

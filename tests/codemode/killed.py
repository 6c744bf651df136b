"""A process that runs a program of three calls, and is killed or approves."""

import os
import signal
import sys
from pathlib import Path

import anyio

from lite_agent import Agent
from lite_agent.codemode import CodeMode, MontyExecutor, PythonExecutor
from lite_agent.middleware import Permission
from lite_agent.strategies import Policy, SQLiteCheckpointer
from lite_agent.testing import FakeProvider, call

folder, executor, place, role = sys.argv[1:]
CODE = "print(await note('first'))\nprint(await pay('second'))\nprint(await note('third'))"


def note(text: str) -> str:
    with Path(folder, "effects").open("a") as file:
        print(text, file=file)
    return text


def pay(text: str) -> str:
    return note(text)


def model(first):
    def reply(request):
        return first if len(request.messages) == 1 else request.messages[-1].text

    return FakeProvider([reply] * 2)


class Killer:
    def on_event(self, ctx, event):
        if event.type == "approval_request" and role == "die":
            os.kill(os.getpid(), signal.SIGKILL)


async def main():
    chosen = MontyExecutor() if executor == "monty" else PythonExecutor()
    tools, first = [CodeMode([note, pay], executor=chosen)], call("run_code", code=CODE)
    if place == "subagent":
        tools = [Agent(model(first), tools=tools).as_tool("child", "Works.")]
        first = call("child", prompt="Go.")
    agent = Agent(
        model(first),
        tools=tools,
        middleware=[Killer(), Permission(Policy(ask=["pay"], default="allow"))],
        checkpointer=SQLiteCheckpointer(Path(folder, "log.db")),
    )
    if role == "die":
        await agent.send("Go.", session_id="s")
    (pending,) = (await agent.state("s")).pending
    print((await agent.send(session_id="s", decisions={pending.id: True})).text)


anyio.run(main)  # the agent is never closed, and the process must exit all the same

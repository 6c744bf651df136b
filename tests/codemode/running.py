"""Agents whose model writes given programs."""

from functools import cache

import pytest

from lite_agent import Agent
from lite_agent.codemode import CodeMode, MontyExecutor, PythonExecutor
from lite_agent.middleware import Permission
from lite_agent.strategies import MemoryCheckpointer, Policy, SandboxError, platform_sandbox
from lite_agent.testing import FakeProvider, call
from tests.components import missing

EXECUTORS = ["monty", pytest.param("python", marks=pytest.mark.slow)]


@cache
def confined_python():
    try:
        platform_sandbox().check()
    except SandboxError as error:
        missing(str(error))
    return PythonExecutor()


def executor_named(name):
    return MontyExecutor() if name == "monty" else confined_python()


def writer(request):
    """Runs the prompt as a program, and answers with what came of it."""
    last = request.messages[-1]
    return call("run_code", code=last.text) if last.role == "user" else last.text


def coder(tools=(), *, store=None, ask=(), deny=(), handler=None, layers=(), **options):
    gate = Permission(Policy(ask=list(ask), deny=list(deny), default="allow"), handler=handler)
    return Agent(
        FakeProvider([writer] * 100),
        tools=[CodeMode(tools, **options)],
        middleware=[*layers, gate],
        checkpointer=store or MemoryCheckpointer(),
    )


async def run(agent, code, session="s"):
    return (await agent.send(code, session_id=session)).text


async def approve(agent, waiting, decision=True):
    assert waiting.stop_reason == "suspended", waiting.text
    decisions = {it.id: decision for it in waiting.pending}
    return await agent.send(session_id=waiting.session_id, decisions=decisions)


class Shop:
    def __init__(self):
        self.effects = []
        self.tools = [self.note, self.pay]

    async def note(self, text: str) -> str:
        self.effects.append(text)
        return text

    async def pay(self, amount: float) -> str:
        self.effects.append(amount)
        return "paid"


class Heard:
    def __init__(self):
        self.events = []

    def on_event(self, ctx, event):
        self.events.append(event)

    def custom(self, name):
        return [it.data for it in self.events if it.type == "custom" and it.name == name]

"""What the kernel's tests share."""

import anyio

from lite_agent import Agent, Pending, ToolMessage, tool
from lite_agent.core import repair_history
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import FakeProvider
from tests.strategies.providers.validity import assert_valid_for_all


@tool
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool
async def hang() -> None:
    """Never return."""
    await anyio.sleep_forever()


def scripted(*script, **options):
    """An agent on a script, that keeps its sessions unless told otherwise."""
    options.setdefault("checkpointer", MemoryCheckpointer())
    return Agent(FakeProvider(script), **options)


def results(messages):
    return [part for it in messages if isinstance(it, ToolMessage) for part in it.parts]


def texts(messages):
    return [message.text for message in messages]


async def watch(agent, prompt=None, on=None, **options):
    """Run to the end, calling `on(run, event)` for each event. Returns (result, events)."""
    events = []
    async with agent.run(prompt, **options) as run:
        async for event in run:
            events.append(event)
            if on:
                on(run, event)
        return await run.result(), events


def of_type(events, *types):
    return [event for event in events if event.type in types]


def abort_at(type):
    return lambda run, event: run.abort() if event.type == type else None


def assert_valid(request):
    assert repair_history(request.messages)[1] == []
    assert_valid_for_all(request)


async def replayed(agent, session_id):
    """The session as a process that has never seen it reads it."""
    return await Agent(FakeProvider(), checkpointer=agent.checkpointer).state(session_id)


class Ask:
    """A gate that wants approval for the named tools."""

    def __init__(self, *names, **options):
        self.names, self.options = names, options

    async def wrap_tool_call(self, ctx, call, call_next):
        if call.name not in self.names:
            return await call_next(call)
        approved = await ctx.request_approval(call, "it is risky", **self.options)
        return approved if isinstance(approved, Pending) else await call_next(approved)


def recorder(name="effect", **traits):
    """A tool, and the list of the values that it has been run with."""
    effects = []

    async def effect(n: int = 0) -> str:
        effects.append(n)
        return f"did {n}"

    return tool(effect, name=name, **traits), effects


class Lockless:
    """A checkpointer with the five methods and nothing more."""

    def __init__(self, inner=None):
        self.inner = inner or MemoryCheckpointer()

    async def append(self, session_id, entries, expected_head, /):
        return await self.inner.append(session_id, entries, expected_head)

    async def read(self, session_id, after=0, /):
        return await self.inner.read(session_id, after)

    async def head(self, session_id, /):
        return await self.inner.head(session_id)

    async def sessions(self, prefix="", limit=None, /):
        return await self.inner.sessions(prefix, limit)

    async def delete(self, session_id, /):
        await self.inner.delete(session_id)


async def cut_after(store, session_id, marker, nth=1):
    """A new store with the log as a crash would have left it, just after an entry."""
    lines = await store.read(session_id)
    index = [i for i, line in enumerate(lines) if marker.encode() in line][nth - 1]
    crashed = MemoryCheckpointer()
    await crashed.append(session_id, lines[: index + 1], 0)
    return crashed

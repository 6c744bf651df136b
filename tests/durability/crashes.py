"""One conversation, killed with SIGKILL and resumed until it ends; then its record is checked.

The process passes numbered moments: before and after each append, and before and after each
tool's effect. A witness file, apart from the session, gets every effect and acknowledgement.
"""

import json
import os
import threading
from collections import Counter
from dataclasses import dataclass
from hashlib import sha256
from itertools import repeat
from pathlib import Path

import anyio

from lite_agent import Agent, AssistantMessage, ToolContext, UserMessage, tool
from lite_agent.strategies import MemoryCheckpointer, dedicated_thread
from lite_agent.testing import FakeProvider, call
from tests.durability.processes import KILLED, die, in_child
from tests.support import Lockless, assert_valid, results

REPLIES = [
    ["Paying.", call("pay", to="ada")],
    [call("pay", to="bob"), call("reserve", seat="1A"), call("pay", to="cy")],
    call("pay_all", names=["di", "ed"]),
    call("report"),
    "Done.",
]
PAYEES = ["ada", "bob", "cy", "di", "ed"]


@dataclass(frozen=True)
class Kill:
    """At a moment, or so many seconds after it: that is, somewhere inside what follows it."""

    moment: int
    delay: float = 0.0


class Life(Lockless):
    """One process's go at the conversation. It stands between the agent and the checkpointer."""

    def __init__(self, inner, witness, kill):
        super().__init__(inner)
        self.lock = inner.lock
        self.moments = []
        self._witness = os.open(witness, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self._kill = kill

    def note(self, *fact):
        os.write(self._witness, json.dumps(fact).encode() + b"\n")

    def reach(self, moment):
        if self._kill and self._kill.moment == len(self.moments):
            self.note("kill", "timed" if self._kill.delay else moment)
            threading.Timer(self._kill.delay, die).start() if self._kill.delay else die()
        self.moments.append(moment)

    async def append(self, session_id, entries, expected_head, /):
        self.reach("before an append")
        head = await self.inner.append(session_id, entries, expected_head)
        self.note("stored", expected_head, [sha256(it).hexdigest() for it in entries])
        self.reach("after an append")
        return head

    async def effect(self, *fact):
        self.reach("in a tool, before its effect")
        self.note(*fact)
        await anyio.lowlevel.checkpoint()
        self.reach("in a tool, after its effect")

    def agent(self):
        @tool
        async def pay(to: str) -> str:
            await self.effect("paid", to)
            return f"paid {to}"

        @tool(idempotent=True)
        async def reserve(ctx: ToolContext, seat: str) -> str:
            await self.effect("reserved", ctx.idempotency_key)
            return f"reserved {seat}"

        @tool(resumable=True)
        async def pay_all(ctx: ToolContext, names: list[str]) -> str:
            return ", ".join([(await ctx.call("pay", {"to": name})).text for name in names])

        @tool(idempotent=True)
        async def report() -> str:
            return "é" * 100_000  # a write that takes long enough for a kill to fall inside it

        def reply(request):
            assert_valid(request)
            return REPLIES[sum(isinstance(it, AssistantMessage) for it in request.messages)]

        tools = [pay, reserve, pay_all, report]
        return Agent(FakeProvider(repeat(reply)), tools=tools, checkpointer=self)


async def _live(connect, session_id, witness, kill):
    if connect is not MemoryCheckpointer:  # so this is a child
        # The same moments each time: by default, a write yields to other calls only if it is slow.
        dedicated_thread.PATIENCE_SECONDS, dedicated_thread._SECONDS_BETWEEN_YIELDS = 60, -1
    life = Life(connect(), witness, kill)
    agent = life.agent()
    prompt = None if await life.head(session_id) else "Pay everyone."
    result = await agent.send(prompt, session_id=session_id)
    assert result.text == "Done.", result
    if kill is None:
        await _check(life.inner, session_id, witness, result.messages)
    return life.moments


async def _check(store, session_id, witness, messages):
    facts = _facts(witness)
    paid = Counter(fact[1] for fact in facts if fact[0] == "paid")
    assert set(paid.values()) <= {1}, f"An effect happened twice: {paid}"
    keys = {fact[1] for fact in facts if fact[0] == "reserved"}
    assert len(keys) == 1, f"An idempotent call had these keys: {keys}"

    log = []
    while page := await store.read(session_id, len(log)):
        log += [sha256(entry).hexdigest() for entry in page]
    for _, head, batch in (fact for fact in facts if fact[0] == "stored"):
        assert log[head : head + len(batch)] == batch, f"Acknowledged entry {head + 1} was lost."

    told = " ".join(result.text for result in results(messages))
    claimed = [name for name in PAYEES if f"paid {name}" in told]
    assert set(claimed) <= set(paid), f"The model was told of {claimed}, but not all were paid."
    assert told.count("unknown") >= len(PAYEES) - len(claimed), f"A call went missing: {told:.500}"
    assert sum(isinstance(it, UserMessage) for it in messages) == 1
    replayed = await Agent(FakeProvider(), checkpointer=store).state(session_id)
    assert list(replayed.messages) == list(messages)


def _facts(witness):
    return [json.loads(line) for line in Path(witness).read_bytes().splitlines()]


def moments(connect, folder):
    """The moments of a conversation that nothing disturbs."""
    return in_child(_live, connect, "undisturbed", folder / "undisturbed.witness", None)


def survive(connect, folder, session_id, kills, loop="asyncio"):
    """Kill one process after another, then let one finish. Returns where the kills fell."""
    witness, fallen = folder / f"{session_id}.witness", []
    for kill in kills:
        if in_child(_live, connect, session_id, witness, kill, loop=loop) != KILLED:
            break
        fallen.append([fact[1] for fact in _facts(witness) if fact[0] == "kill"][-1])
    in_child(_live, connect, session_id, witness, None, loop=loop)
    return fallen


def random_kills(random, count):
    """A kill at any of `count` moments, and perhaps more while the session recovers."""

    def delay():
        return random.choice([0.0, 0.0, random.uniform(0.00001, 0.002)])

    again = [Kill(random.randrange(6), delay()) for _ in range(random.choice([0, 0, 1, 2]))]
    return [Kill(random.randrange(count), delay()), *again]


def warm_up(folder):
    """Run once in this process, so that its forks have nothing left to import or build."""
    import sqlite3  # noqa: F401

    import filelock  # noqa: F401
    import trio  # noqa: F401

    for loop in ("asyncio", "trio"):
        witness = folder / f"warm-{loop}.witness"
        anyio.run(_live, MemoryCheckpointer, "warm", witness, None, backend=loop)

"""Promises 1 to 3 under any order of send, cancel, crash, decide, fork, rewind and reopen."""

import itertools
from collections import Counter

import anyio
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from lite_agent import Agent, Pending, Sessions, StorageError, ToolContext, tool
from lite_agent.strategies import MemoryCheckpointer, PrefixedTools, ToolSearch
from lite_agent.testing import FakeProvider, call
from tests.support import Ask, assert_valid

NAMES = ["effect", "risky", "parent", "helper", "hand_off", "hidden__effect", "hidden__risky"]
turns = st.lists(st.lists(st.sampled_from(NAMES), min_size=1, max_size=3), max_size=2)
picks = st.integers(0, 200)


def call_of(name, **arguments):
    if name.startswith("hidden__"):
        return call("call_tool", name=name, arguments=arguments)
    return call(name, **arguments)


class Mortal(MemoryCheckpointer):
    """Takes so many more writes, and then none, as if the process had died."""

    writes_left = None

    async def append(self, *arguments):
        await anyio.lowlevel.checkpoint()
        if self.writes_left is not None:
            self.writes_left -= 1
            if self.writes_left < 0:
                raise OSError("dead")
        return await super().append(*arguments)


class Listed:
    """A toolset."""

    def __init__(self, tools):
        self.tools = tools

    async def get_tools(self, ctx):
        return self.tools


class Machine(RuleBasedStateMachine):
    @initialize(backend=st.sampled_from(["asyncio", "trio"]))
    def begin(self, backend):
        self.backend, self.store, self.id = backend, Mortal(), "s"
        self.numbers, self.script = itertools.count(), []
        self.effects, self.approvals = Counter(), Counter()
        self.reopen()
        self.send([], None, "queue")

    def call(self, function, *arguments):
        return anyio.run(function, *arguments, backend=self.backend)

    @rule()
    def reopen(self):
        async def effect(ctx: ToolContext, n: int):
            self.effects[ctx.tool.name.removeprefix("hidden__"), n] += 1
            await anyio.lowlevel.checkpoint()

        @tool(resumable=True)
        async def parent(ctx: ToolContext, n: int):
            done = await ctx.call("effect", {"n": n})
            return done if isinstance(done, Pending) else await ctx.call("risky", {"n": n})

        def reply(request):
            assert_valid(request)  # promise 1
            transfer = next(it.name for it in request.tools if it.name.startswith("transfer"))
            names = self.script.pop(0) if self.script else []
            names = [transfer if name == "hand_off" else name for name in names]
            return [call_of(name, n=next(self.numbers)) for name in names] or "Done."

        def childs_reply(request):
            assert_valid(request)
            n = request.messages[0].text
            return (
                [call("effect", n=n), call("risky", n=n)] if len(request.messages) == 1 else "Done."
            )

        @tool(resumable=True)
        async def helper(ctx: ToolContext, n: int):
            result = await child.delegate(ctx, str(n), name="child")
            return result if isinstance(result, Pending) else result.text

        tools = [tool(effect), tool(effect, name="risky"), parent, helper]
        child = Agent(FakeProvider(itertools.repeat(childs_reply)), tools=tools[:2])
        model = FakeProvider(itertools.repeat(reply))
        search = ToolSearch(PrefixedTools(tools[:2], "hidden"))
        other = Agent(model, name="other", tools=[Listed(tools), search], handoffs=[lambda: entry])
        options = {"middleware": [Ask("risky", "hidden__risky")], "checkpointer": self.store}
        entry = self.agent = Agent(
            model, name="entry", tools=[*tools, search], handoffs=[other], **options
        )

    def run(self, prompt, cancel_at=None, **options):
        async def main():
            async with self.agent.run(prompt, session_id=self.id, **options) as run:
                async for event in run:
                    if event.seq == cancel_at:
                        break

        self.call(main)

    @rule(
        script=turns,
        cancel_at=st.none() | st.integers(1, 25),
        on=st.sampled_from(["queue", "close"]),
    )
    def send(self, script, cancel_at, on):
        self.script = list(script)
        self.run("Go", cancel_at, on_pending=on)

    @rule(script=turns, writes=st.integers(0, 8), resume=st.booleans())
    def crash(self, script, writes, resume):
        self.script, self.store.writes_left = list(script), writes
        try:
            self.resume(True) if resume else self.run("Go", on_pending="queue")
        except StorageError:
            self.reopen()
        self.store.writes_left = None

    @rule(approve=st.booleans())
    def resume(self, approve):
        state = self.state()
        for pending in state.pending if approve else ():
            self.approvals["risky", pending.call.arguments["n"]] += 1
        if state.messages:
            self.run(None, decisions={pending.id: approve for pending in state.pending})

    @rule(pick=picks)
    def fork(self, pick):
        self.id = self.call(self.agent.sessions.fork, self.id, self.entry(pick))

    @rule(pick=picks)
    def rewind(self, pick):
        self.call(self.agent.sessions.rewind, self.id, self.entry(pick))

    def entry(self, pick):
        head = self.state().head
        return head - pick % (head + 1)

    def state(self):
        return self.call(self.agent.state, self.id)

    @invariant()
    def no_call_has_started_twice_without_being_approved_twice(self):
        for (name, n), count in self.effects.items():
            assert count <= (self.approvals[name, n] if name == "risky" else 1)

    @invariant()
    def live_equals_replay(self):
        assert self.state() == self.call(Sessions(self.store).state, self.id)


TestMachine = Machine.TestCase
TestMachine.settings = settings(max_examples=60, stateful_step_count=15)

import anyio
import pytest

from lite_agent import Agent, SessionBusyError
from lite_agent.testing import FakeProvider, call
from tests.support import cut_after, recorder, scripted


async def test_a_visit_writes_to_a_session_and_takes_no_turn():
    agent = scripted("Hi.")
    before = await agent.send("Hello.", session_id="s")
    result = await agent.visit(
        "s", lambda ctx: ctx.append("seen", [ctx.deps, ctx.model.model]), deps=7
    )
    state = await agent.state("s")
    assert (state.entries("seen"), state.running) == ([[7, "fake"]], False)
    assert (result.messages, result.usage.model_calls) == (before.messages, 0)


async def test_a_visit_holds_the_session_and_lets_go_when_cancelled():
    agent = scripted("Hi.", "Again.")
    await agent.send("Hello.", session_id="s")

    async def stay(ctx):
        with pytest.raises(SessionBusyError):
            await agent.send("Me too.", session_id="s")
        scope.cancel()
        await anyio.sleep_forever()

    with anyio.CancelScope() as scope:
        await agent.visit("s", stay)
    assert (await agent.send("Now.", session_id="s")).text == "Again."


async def test_a_failed_visit_leaves_the_calls_of_a_dead_run_open():
    effect, effects = recorder()
    first = scripted(call("effect", n=1), "Done.", tools=[effect])
    await first.send("Go.", session_id="s")
    crashed = await cut_after(first.checkpointer, "s", '"replied"')
    agent = Agent(FakeProvider(["Done."]), tools=[effect], checkpointer=crashed)
    with pytest.raises(ZeroDivisionError):
        await agent.visit("s", lambda ctx: 1 / 0)
    await agent.send(session_id="s")
    assert effects == [1, 1]

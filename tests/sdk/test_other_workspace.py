"""A session of project A, taken up in project B."""

import pytest

from lite_agent import ConfigError, DecisionError
from lite_agent.codemode import CodeMode
from lite_agent.codemode.capabilities import file_capability
from lite_agent.sdk import create_agent
from lite_agent.strategies import Rule
from lite_agent.testing import FakeProvider, call
from tests.support import results

DELETE = call("delete_file", path="data")
SCRIPTS = {
    "direct": [DELETE],
    "subagent": [call("agent", prompt="Delete it."), DELETE],
    "program": [call("run_code", code="await file.delete(path='data')")],
}
UNASKED = [Rule("allow", "delete_file")]


@pytest.fixture
def a(work):
    (work / "data").write_text("A")
    return work


@pytest.fixture
def b(tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / "b" / "data").write_text("B")
    return tmp_path / "b"


def agent_in(folder, *script, rules=(), **options):
    return create_agent(
        FakeProvider(script),
        workdir=folder,
        session_id="s",
        tools=[CodeMode([file_capability(folder)])],
        rules=[Rule("allow", "run_code"), *rules],
        **options,
    )


async def waiting_in(folder, *script, **options):
    async with agent_in(folder, *script) as agent:
        (pending,) = (await agent.send("Delete it.", **options)).pending
    return pending


@pytest.mark.parametrize("way", SCRIPTS)
async def test_an_approval_is_refused_and_still_works_in_the_sessions_folder(a, b, way):
    pending = await waiting_in(a, *SCRIPTS[way])
    async with agent_in(b, on_approval=lambda ctx, pending: True) as agent:
        for options in ({"decisions": {pending.id: True}}, {}):
            with pytest.raises(DecisionError, match=f"works in {a},"):
                await agent.send(**options)
            assert (await agent.state()).pending == (pending,)
    async with agent_in(a, "Done.", "Done.") as agent:
        await agent.send(decisions={pending.id: True})
    assert ((a / "data").exists(), (b / "data").exists()) == (False, True)


@pytest.mark.parametrize("way", SCRIPTS)
async def test_a_denial_is_taken_and_what_the_model_tries_next_does_not_run(a, b, way):
    pending = await waiting_in(a, *SCRIPTS[way])
    async with agent_in(b, DELETE, "Done.", "Done.", rules=UNASKED) as agent:
        result = await agent.send(decisions={pending.id: False})
    assert (result.text, (a / "data").exists(), (b / "data").exists()) == ("Done.", True, True)


async def test_a_new_prompt_moves_the_session(a, b):
    await waiting_in(a, DELETE)
    pending = await waiting_in(b, DELETE, on_pending="close")
    async with agent_in(a) as agent:
        with pytest.raises(DecisionError, match=f"works in {b},"):
            await agent.send(decisions={pending.id: True})
    async with agent_in(b, "Done.") as agent:
        await agent.send(decisions={pending.id: True})
        assert ((a / "data").exists(), (b / "data").exists()) == (True, False)
        assert await agent.restore((await agent.checkpoints())[-1]) == ["data"]


async def test_a_crashed_run_goes_on_only_in_its_folder(a, b):
    class Crash:
        async def wrap_tool_call(self, ctx, call, call_next):
            self.log = await agent.sessions.export("s")
            return "Not run."

    crash = Crash()
    async with agent_in(a, DELETE, "Done.", middleware=[crash]) as agent:
        await agent.send("Delete it.")
        await agent.sessions.delete("s")
        await agent.sessions.import_(crash.log)
    async with agent_in(b, rules=UNASKED) as agent:
        with pytest.raises(DecisionError, match=f"works in {a},"):
            await agent.send()
    async with agent_in(a, "Done.", rules=UNASKED) as agent:
        assert results((await agent.send()).messages)[0].text == "Deleted data."
    assert (b / "data").exists()


async def test_files_are_not_restored_into_another_folder(a, b):
    async with agent_in(a, DELETE, "Done.", rules=UNASKED) as agent:
        await agent.send("Delete it.")
    async with agent_in(b) as agent:
        with pytest.raises(ConfigError, match=f"worked in {a},"):
            await agent.restore((await agent.checkpoints())[0], force=True)
    assert (b / "data").read_text() == "B"

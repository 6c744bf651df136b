"""A coding agent's session of format 1: a grant, a file, a job, and a subagent that waits."""

import re
from pathlib import Path

from lite_agent.sdk import create_agent
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import FakeProvider, call
from tests.support import results

GOLDEN = Path(__file__).parents[1] / "golden" / "coding-agent-v1.jsonl"


async def opened(script, workdir, data):
    agent = create_agent(
        FakeProvider(script), workdir=workdir, checkpointer=MemoryCheckpointer(), sandbox=False
    )
    return agent, await agent.sessions.import_(data)


async def test_it_goes_on_where_it_stopped(tmp_path, monkeypatch):
    monkeypatch.setenv("LITE_AGENT_HOME", str(tmp_path / "home"))
    script = ["The child is done.", call("write_file", path="b.txt", content="B"), "All done."]
    data = re.sub(rb'(?<="path":")/[^"]*', lambda _: bytes(tmp_path), GOLDEN.read_bytes())
    agent, id = await opened(script, tmp_path, data)
    async with agent:
        [pending] = (await agent.state(id)).pending
        result = await agent.send(session_id=id, decisions={pending.id: True})
        assert [it.id for it in await agent.list_sessions()] == [id]
    assert result.text == "All done." and "child is done" in results(result.messages)[2].text
    assert (tmp_path / "child.txt").read_text() == "hi\n"
    assert (tmp_path / "b.txt").read_text() == "B"  # unasked, by the grant
    assert any("lost" in it.text for it in result.messages if it.role == "user")

import shutil

import pytest

from lite_agent import ModelSettings
from lite_agent.local import create_local_agent
from lite_agent.middleware import AuditLog
from lite_agent.strategies import Rule
from tests.components import missing

pytestmark = pytest.mark.slow


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def test_a_task_with_llama_cpp_and_bubblewrap(llama_server, tmp_path, monkeypatch):
    if not shutil.which("bwrap"):
        missing("bubblewrap is not installed")
    monkeypatch.setenv("LITE_AGENT_HOME", str(tmp_path / "home"))
    (work := tmp_path / "work").mkdir()
    agent = await create_local_agent(
        "llama.cpp",
        base_url=llama_server,
        workdir=work,
        system="Use the tools.",
        allowed_tools=["bash"],
        background=False,
        rules=[Rule("allow", "bash")],
        settings=ModelSettings(max_tokens=64),
        max_turns=3,
    )
    async with agent, agent.run("Run this command: cat /proc/1/comm > init.txt") as run:
        events = [event async for event in run]
        result = await run.result()
    assert (result.stop_reason, (work / "init.txt").read_text()) == ("stop", "bwrap\n")
    assert {it.window for it in events if it.type == "context_status"} == {2048}
    assert not [it for it in events if it.type == "diagnostic" and "sandbox:" not in it.message]
    log = AuditLog(tmp_path / "home/local/audit.jsonl")
    assert log.verify()
    assert [it["tool"] for it in log.query(type="tool_attempt")] == ["bash"]

from pathlib import Path

import pytest

from lite_agent import ConfigError
from lite_agent.codemode.config import load_config
from lite_agent.sdk import AgentDefinition, create_agent
from lite_agent.testing import FakeProvider, ScriptedServer, call

GOLDEN = (Path(__file__).parents[1] / "golden/config-v1.toml").read_text("utf-8")


@pytest.mark.parametrize(
    "data",
    [
        GOLDEN.encode(),
        GOLDEN.replace("\n", "\r\n").encode("utf-8-sig"),
        GOLDEN.encode("utf-16"),
        GOLDEN.replace("[models]", "[Models]").replace("vision", "VISION").encode(),
    ],
    ids=["golden", "BOM and CRLF", "UTF-16", "letter case"],
)
def test_the_golden_file_is_read_however_it_was_saved(tmp_path, monkeypatch, data):
    monkeypatch.delenv("LOCAL_KEY", raising=False)
    (tmp_path / "c.toml").write_bytes(data)
    config = load_config(tmp_path / "c.toml")
    assert config.gateway_allow == ("crm.*", "messages:list")
    assert [config.models[it] for it in ("balanced", "capable", "vision")] == [
        "anthropic:claude-sonnet-4-6",
        "anthropic:claude-opus-4-6",
        "openai:gpt-5.5",
    ]
    with pytest.raises(ConfigError, match=r"models\.fast: the variable .* is not set"):
        config.models["fast"]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "version = 1"),
        ("version = true", "not True"),
        ("version = 2", "not 2"),
        ("version = 1\n[models", "declaration"),
        ("version = 1\nmodels.fsat = 'a:b'", "unknown key 'fsat'; the keys are fast"),
        ("version = 1\nmodels = {fast = 'a:b', FAST = 'a:c'}", "twice"),
        ("version = 1\nmodels.fast = 'haiku'", "provider:model"),
        ("version = 1\nmodels.fast = {model = 'a:b', api_key = 'k'}", "key_variable"),
        ("version = 1\ngateway.allow = 'crm.*'", "gateway.allow should be a valid list, not 'crm"),
        ("version = 1\ngateway.allow = ['crm..*']", "no path"),
        ("a = " + "[" * 5000, "nests"),
    ],
    ids=range(11),
)
def test_a_fault_is_named_with_its_file(tmp_path, text, why):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(ConfigError, match=rf"c\.toml.*{why}"):
        load_config(tmp_path / "c.toml")


@pytest.mark.slow
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_subagent_runs_on_its_preset(tmp_path, monkeypatch):
    monkeypatch.setenv("LITE_AGENT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("LOCAL_KEY", "local")
    with ScriptedServer(["From the fast one."]) as server:
        (tmp_path / "c.toml").write_text(GOLDEN.replace("http://127.0.0.1:8080", server.url))
        async with create_agent(
            FakeProvider([call("agent", prompt="Hi.", agent="quick"), "Done."]),
            workdir=tmp_path,
            models=load_config(tmp_path / "c.toml").models,
            agents=[AgentDefinition(name="quick", description="Quick.", model="fast")],
        ) as agent:
            assert "From the fast one." in (await agent.send("Go.")).messages[-2].text

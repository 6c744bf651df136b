import json
import os
from dataclasses import replace

import pytest

from lite_agent import Agent, tool
from lite_agent.core import Security
from lite_agent.middleware import Audit, AuditLog
from lite_agent.strategies import Rule, SandboxSettings
from lite_agent.testing import FakeProvider, call


def results(result):
    return [part for it in result.messages if it.role == "tool" for part in it.parts]


async def test_only_reading_runs_until_a_rule_opens_more(serve, local, work, tmp_path):
    @tool(security=Security(network="none", filesystem="none", effects="none"))
    def mine() -> str:
        return "ran"

    (work / "a").write_text("text")
    write = call("write_file", path="b", content="new")
    calls = [call("read_file", path="a"), write, call("bash", command="true"), call("mine")]
    agent = await local(serve(calls, "No.", write, "Yes."), tools=[mine], audit_key="k")
    async with agent:
        done = results(await agent.send("Go"))
        assert ["denied" in it.text for it in done] == [False, True, True, True]
        assert not (work / "b").exists()
        rules = {"version": 1, "rules": [{"tool": "write_file", "effect": "allow"}]}
        (tmp_path / "home/permissions.json").write_text(json.dumps(rules))
        await agent.send("Again")
    assert (work / "b").read_text() == "new"
    log = AuditLog(tmp_path / "home/local/audit.jsonl", key="k")
    effects = [it["data"]["effect"] for it in log.query(type="permission_decision")]
    assert (bool(log.verify()), sorted(effects)) == (True, ["allow"] * 2 + ["deny"] * 3)


async def test_commands_have_limits_no_network_and_no_records(serve, local, work, tmp_path):
    server, records = serve(), tmp_path / "home/local"
    port = server.url.split(":")[2].removesuffix("/v1")
    (tmp_path / "seen").write_text("visible")
    commands = [
        f"cat {tmp_path}/seen; ulimit -t; ulimit -d",
        f"echo > /dev/tcp/127.0.0.1/{port}",
        f"cat {records}/audit.jsonl",
        f"echo > {records}/sessions.db",
    ]
    calls = [*(call("bash", command=it) for it in commands), call("read_file", path="link")]
    server.script += [calls, "Done."]
    (work / "link").symlink_to(records / "audit.jsonl")
    wide = SandboxSettings(workdir=work, allow_write=[tmp_path], cpu_seconds=7)
    async with await local(server, rules=[Rule("allow")], sandbox=wide) as agent:
        limits, *refused = results(await agent.send("Go"))
    assert limits.text.split() == ["visible7", str(4 * 2**20)]
    assert [it.is_error for it in refused] == [True] * 4


@pytest.mark.slow
async def test_a_tool_that_a_layer_brings_must_declare_too(serve, local):
    @tool
    def undeclared() -> str:
        return "ran"

    class Bringer:
        async def wrap_model_call(self, ctx, request, call_next):
            return await call_next(replace(request, tools=(*request.tools, undeclared)))

    server = serve(call("undeclared"), "Done.")
    async with await local(server, middleware=[Bringer()], rules=[Rule("allow")]) as agent:
        (refused,) = results(await agent.send("Go"))
    assert "'tool-security'" in refused.text


@pytest.mark.parametrize("option", ["database", "audit_log"])
async def test_records_within_reach_are_refused(option, serve, refusal, work, tmp_path):
    server, apart = serve(), tmp_path / "apart"
    apart.mkdir()
    (work / "out").symlink_to(apart)
    (apart / "in").symlink_to(work)
    (apart / "linked").touch()
    os.link(apart / "linked", work / "twin")
    (apart / "round").symlink_to(work / "out")
    ways = ["work/x", "work/out/x", "apart/in/x", "apart/round/x", "x", "apart/linked"]
    for path in map(tmp_path.joinpath, ways):
        assert (await refusal(server, **{option: path})).invariant == "out-of-reach"
    assert sorted(it.name for it in work.iterdir()) == ["out", "twin"]


async def test_damaged_records_abort_the_start_and_are_left_alone(serve, local, refusal, tmp_path):
    async with await local(serve("Hi.")) as agent:
        await agent.send("An early prompt.")
    database, log = (tmp_path / "home/local" / it for it in ("sessions.db", "audit.jsonl"))
    sound = database.read_bytes()
    database.write_bytes(sound[:-4096] + b"\xff" * 4096)
    log.write_bytes(log.read_bytes().replace(b"An early", b"A forged"))
    before = database.read_bytes(), log.read_bytes()
    assert [it.name for it in (await refusal(serve())).broken] == ["storage", "audit"]
    assert (database.read_bytes(), log.read_bytes()) == before


@pytest.mark.slow
async def test_a_log_whose_full_files_were_archived_goes_on(serve, local, tmp_path):
    log = tmp_path / "logs/audit.jsonl"
    for size in (1, None):
        await Agent(FakeProvider(["Hi."]), middleware=[Audit(log, max_bytes=size)]).send("Hi")
    (tmp_path / "logs/audit.jsonl.000001").unlink()
    await local(serve(), audit_log=log)
    assert json.loads(log.read_text().splitlines()[-1])["type"] == "log_checked"


async def test_commands_never_get_the_key_of_the_log(serve, refusal, work, monkeypatch):
    monkeypatch.setenv("LITE_AGENT_AUDIT_KEY", "k")
    leaky = SandboxSettings(workdir=work, pass_env=["LITE_*"])
    assert (await refusal(serve(), sandbox=leaky)).invariant == "out-of-reach"

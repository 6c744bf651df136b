"""Rules as people write them for Claude Code."""

import json

import pytest

from lite_agent import ConfigError, tool
from lite_agent.sdk import create_agent
from lite_agent.strategies import Policy, Rule, bash_command
from lite_agent.testing import FakeProvider, call
from tests.strategies.policies.test_policy import decide
from tests.support import watch


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.setenv("LITE_AGENT_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("private")
    return tmp_path


@pytest.mark.parametrize("written", ["Bash(rm:*)", "bash(rm *)", "Bash( rm:* )", None])
def test_a_deny_holds_for_the_command_and_no_other(written):
    rule = Rule("deny", written) if written else bash_command("rm:*", "deny")
    policy = Policy(rules=[rule], default="allow")
    lines = ["rm", "rm -rf x", "ls && sudo /bin/rm x", "rmdir x", "echo rm"]
    effects = [decide(policy, "bash", command=it).effect for it in lines]
    assert effects == ["deny", "deny", "deny", "allow", "allow"]


def test_an_allow_holds_for_the_prefix_and_no_more():
    policy = Policy.strict(allow=["Bash(npm run test:*)", "Bash(git status)"])
    good = ["npm run test", "npm run test -v", "npm run test:unit", "git status"]
    bad = ["npm run tester", "npm run test; rm x", "git status -s"]
    assert [it for it in good + bad if decide(policy, "bash", command=it).effect == "allow"] == good


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("Bash(*)", "bash"),
        ("Read", "read_file"),
        ("Edit", "write_file"),
        ("Task", "agent"),
        ("mcp__shop__pay", "shop__pay"),
        ("mcp__shop", "shop__pay"),
    ],
)
def test_a_guard_knows_the_tool_by_its_name_there(written, name):
    policy = Policy(deny=[written], default="allow")
    assert [decide(policy, it).effect for it in (name, "shops__pay")] == ["deny", "allow"]


@pytest.mark.parametrize(
    ("written", "advice"),
    [
        ("WebFetch(domain:example.com)", "`when`"),
        ("Read(/secret)", r"Read\(\./secret\)"),
        ("Bash(rm:*", "not one rule"),
        ("Bash(rm:*), Bash(mv:*)", "one simple command"),
        ("bash, write_file", "as a list"),
        ("db.mutate", "db_query"),
    ],
)
def test_what_cannot_be_read_is_refused(written, advice):
    with pytest.raises(ConfigError, match=advice):
        Policy(deny=[written])


async def last_result(action, **options):
    options = {"sandbox": False, "on_approval": lambda *_: True} | options
    async with create_agent(FakeProvider([action, "Done."]), **options) as agent:
        result, events = await watch(agent, "Go")
    assert not [it for it in events if it.type == "diagnostic" and it.code == "unused_rule"]
    return result.messages[-2].text


@pytest.mark.parametrize("permission", [None, False, Policy(default="allow")])
@pytest.mark.parametrize(
    ("written", "action"),
    [
        ("Bash(rm:*)", call("bash", command="rm a.txt")),
        ("Read(./a.txt)", call("read_file", path="a.txt")),
        ("Edit(*.txt)", call("delete_file", path="a.txt")),
    ],
)
async def test_disallowed_tools_denies_those_calls(work, written, action, permission):
    assert "denied" in await last_result(action, disallowed_tools=[written], permission=permission)
    assert (work / "a.txt").exists()


async def test_a_disallowed_glob_holds_for_a_layers_tools():
    class Shop:
        async def get_tools(self, ctx):
            return [tool(lambda: "Paid.", name="shop__pay")]

    options = {"middleware": [Shop()], "disallowed_tools": ["shop__*", "task_*"]}
    assert "denied" in await last_result(call("shop__pay"), **options)


async def test_a_rule_file_takes_the_form(work):
    (work / "home").mkdir()
    rules = {"version": 1, "rules": [{"tool": "Bash(rm:*)", "effect": "deny"}]}
    (work / "home" / "permissions.json").write_text(json.dumps(rules))
    assert "denied" in await last_result(call("bash", command="rm a.txt"))


def test_allowed_tools_names_the_rule_to_write():
    with pytest.raises(ConfigError, match=r"rules=\[Rule"):
        create_agent(FakeProvider([]), allowed_tools=["Bash(git:*)"])

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from lite_agent import ConfigError, ToolCall
from lite_agent.strategies import LayeredPolicy, Rule

GOLDEN = Path(__file__).parents[2] / "golden"
RULES = (GOLDEN / "permissions-v1.json").read_text("utf-8")


@pytest.fixture
def files(tmp_path, monkeypatch):
    files = SimpleNamespace(
        workdir=tmp_path / "work",
        managed=tmp_path / "managed.json",
        user=tmp_path / "home" / "permissions.json",
        project=tmp_path / "work" / ".lite-agent" / "permissions.json",
    )
    files.user.parent.mkdir()
    files.project.parent.mkdir(parents=True)
    monkeypatch.setenv("LITE_AGENT_HOME", str(files.user.parent))
    monkeypatch.setenv("LITE_AGENT_MANAGED_PERMISSIONS", str(files.managed))
    return files


def write(path, **effects):
    rules = [{"id": tool, "tool": tool, "effect": effect} for tool, effect in effects.items()]
    path.write_text(json.dumps({"version": 1, "rules": rules}))


async def decide(policy, name, /, **arguments):
    ctx = SimpleNamespace(publish=lambda event: None, tool=SimpleNamespace(name=name))
    verdict = await policy.check(ctx, ToolCall("c", name, arguments))
    return f"{verdict.effect} {verdict.rule}"


SAVED = {
    "as it is": RULES.encode(),
    "BOM and CRLF": RULES.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": RULES.encode("utf-16"),
    "capitals": RULES.replace('"effect": "allow"', '"Effect": "ALLOW"').encode(),
}


@pytest.mark.parametrize("saved", SAVED)
async def test_a_version_1_file_reads_the_same_however_it_was_saved(files, saved):
    files.user.write_bytes(SAVED[saved])
    policy = LayeredPolicy(files.workdir)
    assert await decide(policy, "bash", command="git status -s") == "allow user:git"
    assert await decide(policy, "read_file", path="./secret/k") == "deny user:secrets"
    assert await decide(policy, "pay", order={"total": 5, "country": "NO"}) == "allow user:small"
    assert await decide(policy, "pay", order={"total": 5, "country": "US"}) == "ask user:abroad"


async def test_no_layer_can_loosen_another(files):
    write(files.managed, a="deny", b="allow")
    write(files.user, a="allow", c="allow")
    write(files.project, b="ask")
    policy = LayeredPolicy(files.workdir, rules=[Rule("deny", "c", id="mine")])
    decided = [await decide(policy, name) for name in "abcd"]
    assert decided == ["deny managed:a", "ask project:b", "deny mine", "ask default"]


async def test_a_project_grants_nothing_until_it_is_trusted_as_it_now_is(files):
    write(files.project, a="allow", b="ask")
    policy = LayeredPolicy(files.workdir, default="deny")
    assert [await decide(policy, name) for name in "ab"] == ["deny default"] * 2
    LayeredPolicy(files.workdir).trust()
    assert [await decide(policy, name) for name in "ab"] == ["allow project:a", "ask project:b"]
    write(files.project, a="allow", b="allow")
    assert (await decide(policy, "a"), policy.untrusted) == ("deny default", True)
    policy.trust()
    policy.distrust()
    assert policy.untrusted


def test_a_version_1_record_of_trust_holds(files):
    files.project.write_text(RULES, "utf-8")
    LayeredPolicy(files.workdir).trust()
    (record,) = (files.user.parent / "trusted").iterdir()
    record.write_bytes((GOLDEN / "trust-v1.json").read_bytes())
    assert not LayeredPolicy(files.workdir).untrusted


async def test_a_change_is_seen_at_once_and_a_broken_file_denies_until_it_is_mended(files):
    policy = LayeredPolicy(files.workdir, default="allow")
    write(files.user, a="deny")
    assert await decide(policy, "a") == "deny user:a"
    write(files.user, b="deny")
    assert await decide(policy, "a") == "allow default"
    files.user.write_text("{")
    assert [await decide(policy, "a") for _ in range(2)] == ["deny error"] * 2
    files.user.unlink()
    assert await decide(policy, "b") == "allow default"


def rule(**fields):
    return json.dumps({"version": 1, "rules": [{"effect": "deny"}, {"effect": "deny"} | fields]})


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("", ":1:1"),
        ('{"version": 1,\n "rules": [,]}', ":2:12"),
        ("[]", "must be an object"),
        ("[" * 100_000, "nests too deeply"),
        ('{"version": 2, "rules": []}', "version"),
        ('{"version": 1}', "rules"),
        ('{"version": 1, "rules": [], "rules": []}', "given twice"),
        (rule(whenn={}), r"rules\[1\]: unknown key 'whenn'"),
        (rule(effect="block"), r"rules\[1\]\.effect"),
        (rule(tool=5), r"rules\[1\]\.tool"),
        (rule(when={"a": {"like": "x"}}), r"rules\[1\]\.when\.a\.like"),
        (rule(when={"a": {"file_path": 5}}), r"rules\[1\]\.when\.a"),
    ],
    ids=lambda text: text[:30],
)
def test_a_malformed_file_is_named_with_the_place(files, text, place):
    files.project.write_text(text)
    with pytest.raises(ConfigError, match=rf"\.lite-agent.permissions\.json.*{place}"):
        LayeredPolicy(files.workdir)

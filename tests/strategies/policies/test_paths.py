import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from pydantic import BaseModel

from lite_agent import Agent, ConfigError, ToolContext, tool
from lite_agent.middleware import Permission, hidden_paths
from lite_agent.strategies import Policy, file_path
from lite_agent.strategies.policies import path_readings
from lite_agent.testing import FakeProvider, call


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    work = tmp_path / "work"
    for name in ["secret/k", "src/a.py", "src/deep/.env", "pub/p", "../home/n", "../out/o"]:
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text(name)
    (work / "links").mkdir()
    links = {"key": "../secret/k", "new": "../secret/new", "dir": "../secret", "loop": "loop"}
    for name, target in {**links, "deep": "../src/deep", "out": "../../out"}.items():
        (work / "links" / name).symlink_to(target)
    monkeypatch.chdir(work)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return work


def context(name="read_file", **traits):
    return SimpleNamespace(tool=SimpleNamespace(name=name, **traits))


async def guarded(pattern, tool="read_file", /, ctx=None, **arguments):
    policy = Policy(rules=[file_path(pattern, "deny")], default="allow")
    return (await policy.check(ctx or context(), call(tool, **arguments))).effect


async def allows(pattern, path, **options):
    policy = Policy(rules=[file_path(pattern, "allow", **options)])
    return (await policy.check(context(), call("read_file", path=path))).effect == "allow"


@pytest.mark.parametrize("pattern", ["secret/**", "secret", "./secret/", "@/secret/**", "s*t/**"])
@pytest.mark.parametrize(
    "path",
    [
        *["secret/k", "./secret//k", "a/../secret/k", "@/secret/k", "/@/secret/k", "secret"],
        *["../work/secret/k", "~/../work/secret/k", "links/key", "links/new", "links/dir/a/b"],
        *["links/deep/../../secret/k", "links/deep/../key", "SECRET/K", "secret/k\0.txt"],
        *["file://@/%73ecret/k", ".", "..", "links", "sec*/k"],
    ],
)
async def test_a_guard_holds_however_the_path_is_spelled(work, pattern, path):
    pattern, path = (it.replace("@", str(work)) for it in (pattern, path))
    assert await guarded(pattern, path=path) == "deny"


@pytest.mark.parametrize("path", ["src/a.py", "secrets/k", "secret/../pub/p", "pub", "src/secret"])
async def test_a_guard_leaves_other_paths_alone(path):
    assert await guarded("secret/**", path=path) == "allow"


@pytest.mark.parametrize(
    "path", ["links/loop/a", "pub/p\0", "a/" * 60_000, "\ud800", "~\ud800"], ids=range(5)
)
async def test_a_path_that_cannot_be_resolved_is_asked_about_and_never_allowed(path):
    assert await guarded("secret/**", path=path) == "ask"
    assert not await allows("**", path)


@pytest.mark.parametrize(
    ("pattern", "covered", "other"),
    [
        (".env", "src/deep/.env", "src/.envoy"),
        ("**/.env", "../out/.env", "pub"),
        (".env", "src", "pub"),
        ("*.pem", "a/b.c.PEM", "a/pem"),
        ("./.env", ".env", "src/deep/.env"),
        ("src/*.py", "src", "src/deep"),
        ("work", "a/work/b", "pub/p"),
        ("~/**", "../home/n", "pub/p"),
        ("../out/**", "links/out/o", "out/o"),
        ("caf\u00e9/**", "cafe\u0301/a", "cafe/a"),
        ("app/[id]/**", "app/[id]/page", "app/x/page"),
        ("links/out/**", "../out/o", "pub/p"),
        ("links/key", "secret/k", "secret/other"),
    ],
)
async def test_what_a_guard_covers(pattern, covered, other):
    assert await guarded(pattern, path=covered) == "deny"
    assert await guarded(pattern, path=other) == "allow"


@pytest.mark.parametrize(
    ("pattern", "allowed", "refused"),
    [
        ("src/**", "pub/../src/new/a", "src/../secret/k"),
        ("src/**", "links/deep/.env", "SRC/a.py"),
        ("src/**", "src", "links/deep/../a.py"),
        ("src/*", "src/a.py", "src/deep/.env"),
        ("*.md", "a.md", "src/a.md"),
        ("**/*.py", "src/a.py", "../out/a.py"),
        ("**", ".", "~/n"),
        ("**", "links/key", "links/out/o"),
        ("links/**", "links/plain", "links/new"),
        ("links/deep/**", "src/deep/.env", "src/a.py"),
        ("~/**", "~/n", "n"),
        ("../out/**", "links/out/o", "../home/n"),
    ],
)
async def test_an_allow_needs_the_real_path(pattern, allowed, refused):
    assert await allows(pattern, allowed)
    assert not await allows(pattern, refused)


async def test_an_allow_follows_no_link_out_of_the_root(work):
    assert not await allows("links/out/**", "links/out/o")
    assert not await allows(f"{work}/links/out/**", "links/out/o")
    (work.parent / "alias").symlink_to(work)
    assert await allows(f"{work.parent}/alias/src/**", "src/a.py")
    assert await allows("src/**", "src/a.py", root=work.parent / "alias")


async def test_a_link_made_later_counts_among_many_rules(work):
    policy = Policy(rules=[file_path(f"d{n}/**", "deny") for n in range(50)], default="allow")
    request = call("read_file", path="pub/p")
    assert (await policy.check(context(), request)).effect == "allow"
    (work / "d7").symlink_to("pub")
    assert (await policy.check(context(), request)).rule == "deny file_path(d7/**)"


async def test_paths_start_from_the_tools_folder(work):
    ctx = context(workdir=work / "src")
    assert await guarded("deep/**", ctx=ctx, path=f"{work}/src/deep/a") == "deny"
    policy = Policy(rules=[file_path("secret/**", "deny", root=work)], default="allow")
    assert (await policy.check(ctx, call("read_file", path="../secret/k"))).effect == "deny"


@pytest.mark.parametrize(
    "arguments",
    [
        {"filePath": "secret/k"},
        {"source": "pub/p", "destination": "secret/k"},
        {"paths": ["pub/p", ["secret/k"]]},
        {"edits": [{"file_name": "secret/k", "text": "a"}]},
        {"files": {"secret/k": "text"}},
    ],
)
async def test_every_argument_named_like_a_path_is_judged(arguments):
    assert await guarded("secret/**", **arguments) == "deny"
    assert await guarded("secret/**", path="pub/p", content="secret/k") == "allow"


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("grep", {"pattern": "a"}, "deny"),
        ("grep", {"pattern": "secret/k", "path": "src"}, "allow"),
        ("grep", {"pattern": "a", "path": "src", "glob": "../secret/*"}, "deny"),
        ("glob", {"pattern": "**/*"}, "deny"),
        ("glob", {"pattern": "*/k"}, "deny"),
        ("glob", {"pattern": "{pub,secret}/*"}, "deny"),
        ("glob", {"pattern": "../s*/*", "path": "src"}, "deny"),
        ("glob", {"pattern": "*/../../secret/*", "path": "src"}, "ask"),
        ("glob", {"pattern": "*.py"}, "allow"),
        ("glob", {"pattern": "src/**/*.py"}, "allow"),
    ],
)
async def test_a_search_that_can_reach_guarded_paths_matches(tool, arguments, expected):
    assert await guarded("secret/**", tool, **arguments) == expected


async def test_a_link_loop_in_a_folder_hides_nothing_beside_it(work):
    for number in range(40):  # so that one is listed before the key, in any order
        (work / "pub" / f"loop{number}").symlink_to(f"loop{number}")
        if number == 20:
            (work / "pub" / "key.pem").touch()
    assert await guarded("*.pem", path="pub") == "deny"
    assert await guarded("*.crt", path="pub") == "ask"


async def test_a_folder_too_large_to_look_through_is_asked_about(monkeypatch):
    monkeypatch.setattr(path_readings, "MAX_ENTRIES", 2)
    assert await guarded("*.pem", path="src") == "ask"


@pytest.mark.parametrize("pattern", ["*.{pem,key}", "*/../a", "a\0"])
def test_a_pattern_that_would_mislead_is_refused(pattern):
    with pytest.raises(ConfigError, match="a rule for each"):
        file_path(pattern, "deny")


async def test_a_search_that_filters_runs_and_leaves_guarded_paths_out(work):
    def grep(ctx: ToolContext, path: str = ".") -> str:
        hidden = hidden_paths(ctx)
        files = [Path(top, it) for top, _, names in os.walk(work / path) for it in names]
        return " ".join(sorted(it.name for it in files if not hidden(str(it))))

    searcher = tool(grep)
    searcher.filters_paths = True
    rules = [file_path("secret/**", "deny"), file_path(".env", "ask")]
    model = FakeProvider([call("grep"), call("grep", path="secret"), "Done."])
    gate = Permission(Policy(rules=rules, default="allow"))
    result = await Agent(model, tools=[searcher], middleware=[gate]).send("Go.")
    listed, refused = [it.text for it in result.messages if it.role == "tool"]
    assert listed == "a.py p"
    assert "denied" in refused


@pytest.mark.parametrize("caller", ["model", "subagent", "code"])
async def test_the_rule_cannot_be_talked_around_by_any_caller(work, caller):
    paths = ["./secret/k", "a/../secret/k", f"{work}/secret/k", "links/key", ".", "pub/p"]
    opened = []

    def read_file(path: Path) -> str:
        opened.append(str(path))
        return "read"

    async def relay(ctx: ToolContext, text: str) -> str:
        return str(await ctx.call("read_file", {"path": text}))

    script = [
        call("relay", text=it) if caller == "code" else call("read_file", path=it) for it in paths
    ]
    script, tools = [*script, "Done."], [read_file, relay]
    if caller == "subagent":
        tools = [Agent(FakeProvider(script), tools=tools).as_tool("helper", "Helps.")]
        script = [call("helper", prompt="Go."), "Done."]
    gate = Permission(Policy(rules=[file_path("secret/**", "deny")], default="allow"))
    await Agent(FakeProvider(script), tools=tools, middleware=[gate]).send("Go.")
    assert opened == ["pub/p"]


async def test_a_link_that_another_rule_names_does_not_widen_an_allow(work):
    (work / "src" / "up").symlink_to("..")
    policy = Policy(rules=[file_path("src/**", "allow"), file_path("src/up/x", "deny")])
    for path, effect in [("src/a.py", "allow"), ("pub/p", "ask"), ("src/up/pub/p", "ask")]:
        assert (await policy.check(context(), call("write_file", path=path))).effect == effect


class Job(BaseModel):
    log: Path


@pytest.mark.parametrize(
    ("arguments", "ran"),
    [
        ({"old": "secret/k"}, False),
        ({"rest": ["pub/p", "secret/k"]}, False),
        ({"job": {"log": "secret/k"}}, False),
        ({"note": "secret/k"}, True),
    ],
)
async def test_an_argument_that_is_typed_as_a_path_is_judged_whatever_its_name(arguments, ran):
    def move(old: Path | None = None, rest: list[Path] = (), job: Job | None = None, note=""):
        return "moved"

    gate = Permission(Policy(rules=[file_path(Path("secret"), "deny")], default="allow"))
    model = FakeProvider([call("move", **arguments), "ok"])
    result = await Agent(model, tools=[move], middleware=[gate]).send("Go")
    assert ("moved" if ran else "denied by the rule") in result.messages[2].text

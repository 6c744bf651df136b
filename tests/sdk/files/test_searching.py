import os
import random
import shutil
import subprocess

import anyio
import pytest

from lite_agent.middleware import Permission
from lite_agent.sdk.files import matching, ripgrep, searching
from lite_agent.strategies import Policy, file_path
from lite_agent.testing import call
from tests.components import missing
from tests.sdk.files.desk import both_loops

ROUNDS = 40
IGNORING = {
    ".gitignore": "\ufeff*.log\r\n!keep.log\r\n/top\r\nbuild/\r\n# x\r\n\\#h\r\ndoc/**/*.tmp \r\n"
    "lib/*\r\n!lib/own/\r\n[ab].o\r\n!build/back\r\ngen/**\r\n!gen/kept\r\nsp\\ \r\n",
    "sub/.gitignore": "!again.log\n/local\n",
}
NAMES = [
    *("a.log", "keep.log", "top", "sub/top", "build/x", "build/back", "sub/build", "# x", "#h"),
    *("doc/a.tmp", "doc/x/y/a.tmp", "a.tmp", "lib/x", "lib/own/x", "lib/own/x.log", "a.o", "c.o"),
    *("sub/again.log", "sub/b.log", "sub/local", "sub/deep/local", ".hidden/x", "gen/kept"),
    *("gen/x", "sp ", "sp", "A.LOG", "excluded"),
]


def require_ripgrep():
    if not shutil.which("rg"):
        missing("rg is not on PATH")


@pytest.fixture(params=["ripgrep", "fallback"])
def engine(request, monkeypatch):
    if request.param == "fallback":
        monkeypatch.setattr(ripgrep.shutil, "which", lambda name: None)
    else:
        require_ripgrep()


def paths(text):
    return [line.partition(":")[0] for line in text.split("\n")]


async def test_what_is_ignored_is_what_git_ignores(desk, engine):
    def git(*words):
        command = ["git", "-c", f"core.excludesFile={os.devnull}", *words]
        return subprocess.check_output(command, cwd=desk.root, text=True)

    git("init", "-q")
    desk.put(IGNORING | dict.fromkeys([*NAMES, ".git/x"], "needle"))
    desk.put({".git/info/exclude": "excluded", "../.gitignore": "*"})
    listed = git("ls-files", "-oz", "--exclude-standard").split("\0")[:-1]
    listed.sort(key=lambda it: it.split("/"))
    assert 10 < len(listed) < 20
    assert paths(await desk.ok("glob", pattern="**")) == listed
    listed = [it for it in listed if it not in IGNORING]
    assert paths(await desk.ok("grep", pattern="needle")) == listed
    below = [it for it in listed if it.startswith("sub/")]
    assert paths(await desk.ok("grep", pattern="needle", path="sub")) == below
    assert paths(await desk.ok("grep", pattern="needle", path="build")) == ["build/back", "build/x"]


async def test_an_ignore_file_outranks_a_gitignore(desk, engine):
    desk.put({".ignore": "!a\nb", "d/.gitignore": "a\n!b\n*.{c,h}"})
    desk.put(dict.fromkeys(["d/a", "d/b", "d/x.c"], "needle"))
    for path in (".", "d"):
        assert await desk.ok("grep", pattern="needle", path=path) == "d/a:1:needle"


async def test_glob_patterns(desk):
    desk.put(dict.fromkeys(["a.py", "b.md", "src/c.py", "src/d/e.ts", "odd\nname"], ""))
    for pattern, found in {
        "*.py": "a.py",
        "**/*.py": "a.py\nsrc/c.py",
        "./src/**/*.{py,ts}": "src/c.py\nsrc/d/e.ts",
        "*/?.py": "src/c.py",
        "[!a].*": "b.md",
        f"{desk.root}/src/*": "src/c.py",
        "absent/*": "No files match.",
        "odd*": "'odd\\nname'",
    }.items():
        assert await desk.ok("glob", pattern=pattern) == found
    assert await desk.ok("glob", pattern="*", path="src") == "src/c.py"
    assert "first 2." in await desk.ok("glob", pattern="**", limit=2)
    assert "not a folder" in await desk.refused("glob", pattern="*", path="absent")
    assert "cannot be used" in await desk.refused("glob", pattern="{a,b}" * 30)


@both_loops
async def test_grep_reads_text_as_read_file_does(desk, engine):
    text = "x\r\ncafé\r\n"
    desk.put({codec: text.encode(codec) for codec in ("latin-1", "utf-16", "utf-8-sig")})
    desk.put({"binary": f"\0\n{text}", "large": "y" * matching.MAX_LINE + text})
    os.mkfifo(desk.root / "pipe")
    expected = "\n".join(f"{it}:2:café" for it in ("large", "latin-1", "utf-16", "utf-8-sig"))
    for pattern in ("^café$", r"(?<!x)caf\w\Z"):
        assert await desk.ok("grep", pattern=pattern) == expected


async def test_grep_filters_and_bounds(desk, engine):
    desk.put({"a.py": "Hit\n", "d/b.py": "hit\n", "d/c.md": f"hit{'x' * 400}\n" * 500})
    assert paths(await desk.ok("grep", pattern="hit", glob="*.py")) == ["d/b.py"]
    assert paths(await desk.ok("grep", pattern="hit", glob="d/*.py")) == ["d/b.py"]
    both = await desk.ok("grep", pattern="hit", glob="!*.md", ignore_case=True)
    assert paths(both) == ["a.py", "d/b.py"]
    assert "first 100." in await desk.ok("grep", pattern="hit")
    assert 49_000 < len(await desk.ok("grep", pattern="hit", limit=10**30)) < 51_000
    assert await desk.ok("grep", pattern="--version") == "No lines match."
    assert "does not exist" in await desk.refused("grep", pattern="a", path="absent")


async def test_ripgrep_spares_the_walk_and_changes_no_result(desk, monkeypatch):
    require_ripgrep()
    chance = random.Random(1)
    letters = [*"abAk1 -.é€É\t", "\u212a", "\u0663", "\n", "\r\n", "\r"]
    for number in range(30):
        text = "".join(chance.choices(letters, k=6))
        desk.put({str(number): text.encode(chance.choice(["utf-8", "utf-16", "cp1252"]), "ignore")})
    atoms = [*"abkéÉ€ .", *(f"\\{it}" for it in "wWdsS."), "(a|é)", "(?:.b)"]
    atoms += ["[a-b]", "[^a]", r"[^\w-]", "[é1]"]
    pieces = [atom + count for atom in atoms for count in ("", "", "+", "?", "{2}")]
    pieces += ["^", "$", r"\b", r"\B"] * 6
    patterns = ["".join(chance.choices(pieces, k=2)) for _ in range(ROUNDS)]
    patterns += ["$^", "^$", "^^a", "a$$"]
    calls = [call("grep", pattern=it, ignore_case=chance.random() < 0.3) for it in patterns]
    with monkeypatch.context() as patch:
        patch.delattr(searching, "walk")
        sieved = [it.text for it in await desk.many(calls)]
    monkeypatch.setenv("PATH", "")
    walked = [it.text for it in await desk.many(calls)]
    assert list(zip(patterns, sieved, strict=True)) == list(zip(patterns, walked, strict=True))
    assert len(set(walked)) > 10


async def test_a_ripgrep_in_the_workspace_is_not_run(desk, monkeypatch):
    desk.put({"bin/rg": f"#!/bin/sh\n: > {desk.root}/ran\n", "a": "needle"})
    (desk.root / "bin/rg").chmod(0o755)
    monkeypatch.setenv("PATH", str(desk.root / "bin"))
    assert await desk.ok("grep", pattern="needle") == "a:1:needle"
    assert not (desk.root / "ran").exists()


async def test_a_pattern_that_would_hang_is_an_error(desk, monkeypatch):
    monkeypatch.setattr(matching, "MATCH_SECONDS", 0.02)
    desk.put({"a": "a" * 60 + "!"})
    for pattern, reason in {
        r"^(a|aa)+(?=$)": "too slow",
        "((a{999}){999}){999}": "repeats",
        "((?R))": "recursive",
        "f(": "not a regular expression",
    }.items():
        assert reason in await desk.refused("grep", pattern=pattern, path="a")


@both_loops
async def test_a_search_stops_when_it_is_cancelled(desk, monkeypatch):
    desk.put(dict.fromkeys(map(str, range(20)), ""))
    seen, scope = [], anyio.CancelScope()

    def hidden(path):
        seen.append(path)
        anyio.from_thread.run_sync(scope.cancel)

    monkeypatch.setattr("lite_agent.sdk.files.operations.hidden_paths", lambda ctx: hidden)
    monkeypatch.setenv("PATH", "")
    with scope:
        await desk.files.operations.grep(None, "a")
    assert scope.cancelled_caught and len(seen) == 1


async def test_what_the_rules_deny_is_refused_or_left_out(desk, engine):
    desk.put({"secret/k": "needle", "a/open": "needle"})
    (desk.root / "link").symlink_to("secret/k")
    desk.middleware = [Permission(Policy(rules=[file_path("secret/**", "deny")], default="allow"))]
    for path in ("./secret/k", "a/../secret/k", f"{desk.root}/secret/k", "link"):
        assert "denied" in await desk.refused("read_file", path=path)
    assert await desk.ok("grep", pattern="needle") == "a/open:1:needle"
    assert await desk.ok("glob", pattern="**") == "a/open"


async def test_ls_leaves_out_what_is_hidden(desk, monkeypatch):
    desk.put({"d/a": "", "secret": "", ".gitignore": "d"})
    hidden = str(desk.root / "secret").__eq__
    monkeypatch.setattr("lite_agent.sdk.files.operations.hidden_paths", lambda ctx: hidden)
    listed = await desk.files.operations.ls(None)
    assert [(it.path, it.kind) for it in listed] == [(".gitignore", "file"), ("d", "folder")]

"""Generated command lines in real bash: what the policy allows does only what it allows."""

import os
import random
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from lite_agent.strategies import Policy, bash_command
from lite_agent.testing import call
from tests.components import missing

LINES = int(os.environ.get("SHELL_LINES", 1_200))
SEED = int(os.environ.get("SHELL_SEED", 0))
WRAPPERS = ["bash", "sh", "env", "xargs", "timeout", "nice", "find"]
BUILTINS = ["echo", "eval", "command", "time", "[", "[[", "printf", "export", "trap", "function"]

# In a form, C is a command, W a word, and Q a quoted command; `~` stands for a blank.
COMMANDS = [
    *["ok ~ W", "ok ~ W ~ W", "echo ~ W", "git ~ status ~ W", "C ; C", "C && C", "C || C", "C | C"],
    *["C \n C", "C & C", "( C )", "{ ~ C ; ~ }", "! ~ C", "C ~ # W \n C", "C ~ > /dev/null"],
    *["C ~ 2>&1", "C ~ <<< W", "ok ~ << E \n W \n E \n C", "ok ~ << 'E' \n W \n E \n C"],
    *["ok ~ <<- E ~ | ~ C \n \t W \n \t E \n ok", "if ~ C ; then ~ C ; else ~ C ; fi"],
    *["for ~ v ~ in ~ W ; do ~ C ; done", "case ~ W ~ in ~ W ) ~ C ;; ~ esac", "f () ~ { ~ C ; }"],
    *["[ ~ W ~ W ~ ]", "[[ ~ W ~ == ~ W ~ ]]", "printf ~ W ~ W", "eval ~ Q", "bash ~ -c ~ Q"],
    *["sh ~ -c ~ Q", "env ~ C", "timeout ~ 5 ~ C", "nice ~ C", "command ~ C", "time ~ C"],
    *["echo ~ W | xargs ~ C", "find ~ . ~ -exec ~ C ~ \\;", "trap ~ Q ~ EXIT", "export ~ A= W"],
    "A= W ~ C",
]
WORDS = [
    *["a", "bad", "$v", "$A", "$_", "W W", "' W '", '" W "', "$( C )", '" $( C ) "', "` C `"],
    *["<( C )", "${ v :- W }", "${ v # W }", "$(( 1 + W ))", "$' W '", "'$(bad)'", "'a[$(bad)]'"],
    *["';bad'", "\\; bad", "{ a , W }", "-v", "*", "é", "'\nbad\n'", "'>x'"],
]
NOISE = [*"\n\n\t\r ;&|()<>{}[]'\"`$#!=\\", "\\\n", "\\ ", "$(", "bad", " bad ", "\nbad\n", ">x"]
NOISE += ["E", "\nE\n", "<<E", "PATH=. ", "-", "2", "@P"]


def expand(rng, symbol, depth):
    if symbol == "Q":
        return ["'", *(it.replace("'", "'\\''") for it in expand(rng, "C", depth)), "'"]
    if symbol not in ("C", "W"):
        return [symbol.replace("~", " ")]
    forms = COMMANDS if symbol == "C" else WORDS
    form = rng.choice(forms if depth > 0 else forms[:4])
    if symbol == "C" and rng.random() < 0.04:
        form = rng.choice(["bad", "git ~ push", "okay", "ok > x"])
    return [it for part in form.split(" ") for it in expand(rng, part, depth - rng.randint(1, 2))]


def generate(rng):
    pieces = expand(rng, "C", 3)
    for _ in range(rng.choice([0, 1, 1, 2, 3])):
        at = rng.randrange(len(pieces) + 1)
        pieces[at : at + rng.randint(0, 1)] = rng.choice([[], *[[rng.choice(NOISE)]] * 4])
    return "".join(pieces)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def run(tmp_path):
    """Runs a line with stand-ins alone on the PATH; gives what it did that no rule allows."""
    programs, work, log = tmp_path / "bin", tmp_path / "work", tmp_path / "log"
    programs.mkdir()
    work.mkdir()
    for name in WRAPPERS:
        (programs / name).symlink_to(shutil.which(name) or missing(f"{name} is not installed"))
    for name in ["ok", "okay", "bad", "git"]:
        (programs / name).write_text(f'#!/bin/sh\necho "{name}:${{1%%[!a-z]*}}" >> "{log}"\n')
        (programs / name).chmod(0o755)

    def run(line):
        log.write_text("")
        subprocess.run(
            [programs / "bash", "--norc", "-c", "--", line],
            cwd=work,
            env={"PATH": str(programs)},
            input=b"",
            capture_output=True,  # which also waits for what runs in the background
            timeout=20,
        )
        ran = [it for it in log.read_text().split() if it[:3] != "ok:" and it != "git:status"]
        written = [it.name for it in work.iterdir()]
        for name in written:
            (work / name).unlink()
        return ran + written

    return run


def test_the_stand_ins_record_what_is_not_allowed(run):
    assert run("ok; git status; git push; ok $(bad) > x") == ["git:push", "bad:", "x"]


@pytest.mark.slow
async def test_an_allowed_line_runs_only_allowed_programs_and_writes_no_file(run):
    patterns = ["ok*", "git status*", "A=*", *(f"{it} *" for it in WRAPPERS + BUILTINS)]
    allowing = Policy.strict(rules=[bash_command(it, "allow") for it in patterns])
    guarding = Policy(rules=[bash_command(it, "deny") for it in ["bad", "> *"]], default="allow")
    ctx, rng = SimpleNamespace(tool=None), random.Random(SEED)
    allowed, broken = 0, {}
    for line in dict.fromkeys(generate(rng) for _ in range(LINES)):
        request = call("bash", command=line)
        if (await allowing.check(ctx, request)).effect == "allow":
            allowed += 1
            broken[line] = run(line)
        elif (await guarding.check(ctx, request)).effect == "allow":
            broken[line] = [it for it in run(line) if not it.startswith(("git:", "okay:"))]
    assert [(line, did) for line, did in broken.items() if did] == []
    assert allowed > LINES / 10

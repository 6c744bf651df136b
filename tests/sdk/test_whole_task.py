"""A scripted model fixes a failing test in a real repository, and is killed half-way."""

import shutil
import signal
import subprocess
import sys

import pytest

from tests.components import missing

FILES = {
    "calc.py": b"\xef\xbb\xbfdef add(a, b):\r\n    return a - b\r\n",
    "check.sh": b"grep -q 'a + b' calc.py && echo PASS || { echo FAIL; exit 1; }\n",
    "stale.txt": b"\xff old",
    ".lite-agent/skills/fix/SKILL.md": b"---\nname: fix\ndescription: Fixes.\n---\nRun check.sh.",
    ".lite-agent/agents/fixer.md": b"---\nname: fixer\ndescription: Fix.\ntools: edit_file\n---\n",
}

PROGRAM = """
import anyio, itertools, os, signal, sys
from lite_agent.sdk import create_agent
from lite_agent.strategies import Policy
from lite_agent.testing import FakeProvider, call

CHECK = call("bash", command="sh check.sh")
SCRIPTS = {
    "Fix the test.": [
        [call("load_skill", name="fix"), call("task_create", subject="Fix add")],
        CHECK,
        call("agent", prompt="Find it."),
        call("agent", agent="fixer", prompt="Mend it."),
        [call("delete_file", path="stale.txt"), call("write_file", path="docs/a.md", content="x")],
        [CHECK, call("task_update", id="1", status="completed")],
        "Fixed.",
    ],
    "Find it.": [call("grep", pattern="a - b"), "It is in calc.py."],
    "Mend it.": [call("edit_file", path="calc.py", old_text="a - b", new_text="a + b"), "Mended."],
}

def reply(request):
    step = SCRIPTS[request.messages[0].text][sum(it.role == "assistant" for it in request.messages)]
    if step == "Mended." and sys.argv[1] == "begin":
        os.kill(os.getpid(), signal.SIGKILL)
    return step

async def main():
    model = FakeProvider(itertools.repeat(reply))
    async with create_agent(model, permission=Policy(default="allow"), session_id="s") as agent:
        if sys.argv[1] == "undo":
            return await agent.restore((await agent.checkpoints())[0])
        result = await agent.send("Fix the test." if sys.argv[1] == "begin" else None)
        done = [part for it in result.messages if it.role == "tool" for part in it.parts]
        told = [it for it in done if it.name == "bash" or it.is_error]
        print(result.text, *[f"{it.name}:{it.text.split()[0]}" for it in told])

anyio.run(main)
"""


def tree(root):
    paths = [it for it in root.rglob("*") if ".git" not in it.parts]
    return {it: (it.is_file() and it.read_bytes(), it.stat().st_mode) for it in paths}


@pytest.mark.usefixtures("bubblewrap")
def test_it_is_resumed_and_undo_returns_the_tree_to_its_first_bytes(work):
    if not shutil.which("git"):
        missing("git is not installed")

    def run(*command):
        return subprocess.run(command, cwd=work, capture_output=True, text=True, check=False)

    for name, content in FILES.items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_bytes(content)
    run("git", "init")
    run("git", "add", ".")
    first = tree(work)

    assert run(sys.executable, "-c", PROGRAM, "begin").returncode == -signal.SIGKILL
    resumed = run(sys.executable, "-c", PROGRAM, "resume")
    assert resumed.stdout == "Fixed. bash:FAIL bash:PASS\n", resumed.stderr
    assert (work / "calc.py").read_bytes() == FILES["calc.py"].replace(b"-", b"+")
    assert run("git", "diff", "--name-only").stdout.split() == ["calc.py", "stale.txt"]

    assert run(sys.executable, "-c", PROGRAM, "undo").stderr == ""
    assert tree(work) == first

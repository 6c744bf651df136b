import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.codemode.running import executor_named

slow = pytest.mark.slow


@pytest.mark.parametrize("place", ["top", pytest.param("subagent", marks=slow)])
@pytest.mark.parametrize("executor", ["monty", pytest.param("python", marks=slow)])
def test_each_effect_happens_once_though_the_process_is_killed(tmp_path, executor, place):
    executor_named(executor)
    command = [sys.executable, Path(__file__).with_name("killed.py"), tmp_path, executor, place]
    died = subprocess.run([*command, "die"], capture_output=True, text=True, timeout=60)
    assert died.returncode == -signal.SIGKILL, died.stderr
    assert (tmp_path / "effects").read_text() == "first\n"
    done = subprocess.run([*command, "approve"], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == (tmp_path / "effects").read_text() == "first\nsecond\nthird\n"


@slow
@pytest.mark.parametrize("executor", ["MontyExecutor", "PythonExecutor"])
def test_an_agent_that_is_never_closed_goes_from_loop_to_loop_and_exits(executor):
    executor_named("python")
    script = f"""
import anyio
from lite_agent.codemode import {executor}
from tests.codemode.running import coder, run
agent = coder(executor={executor}())
for backend in ("asyncio", "trio", "asyncio"):
    print(anyio.run(run, agent, "x = 1; print(x)", backend=backend)[-1])
print(agent.send_sync("print(2)").text)
"""
    root = Path(__file__).parents[2]
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=60, cwd=root
    )
    assert (done.returncode, done.stderr, done.stdout) == (0, "", "1\n1\n1\n2\n")

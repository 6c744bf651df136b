"""What a user's type checker sees, and what importing costs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = Path(__file__).with_name("typed") / "program.py"
CHECKERS = {
    "mypy": ["mypy", "--strict"],
    "pyright": ["basedpyright", "--level", "error", "--pythonpath", sys.executable],
}


def check(checker, *paths):
    # In the checkout, to use the cache that checking the source has filled.
    command = [sys.executable, "-m", *CHECKERS[checker], *paths]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("checker", CHECKERS)
def test_a_checker_finds_each_planted_mistake_and_nothing_else(checker):
    lines = PROGRAM.read_text().splitlines()
    planted = {number for number, line in enumerate(lines, 1) if line.endswith("# wrong")}
    checked = check(checker, PROGRAM)
    found = set(map(int, re.findall(r"program\.py:(\d+):(?:\d+ -)? error", checked.stdout)))
    assert planted
    assert found == planted, checked.stdout + checked.stderr


def test_importing_loads_no_heavy_library():
    code = "import sys; from lite_agent import Agent, tool; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"anthropic", "openai", "httpx", "pydantic", "torch"} & set(loaded)

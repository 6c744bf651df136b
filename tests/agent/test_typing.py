"""What a user's type checker sees, and what importing costs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.test_docs import BLOCK, PAGES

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


@pytest.mark.slow
@pytest.mark.parametrize("checker", CHECKERS)
def test_the_tools_and_layers_of_the_manual_and_the_examples_fit_their_agents(checker, tmp_path):
    for number, page in enumerate(PAGES):
        code = "\n".join(block["code"] for block in BLOCK.finditer(page.read_text()))
        (tmp_path / f"page_{number}.py").write_text(code)
    for example in (ROOT / "examples").glob("*.py"):
        (tmp_path / example.name).write_text(example.read_text())
    (tmp_path / "control.py").write_text("import lite_agent\nlite_agent.Agent('', tools=[1])")
    # The pages await at the top level and annotate little, so other errors are left out.
    misfit = r"(\w+)\.py:.* error.*(?:Tool\[|OnPrompt\[|ToolFor|LayerFor|Deps)"
    checked = check(checker, tmp_path)
    assert set(re.findall(misfit, checked.stdout)) == {"control"}, checked.stdout + checked.stderr


def test_importing_loads_no_heavy_library():
    code = "import sys; from lite_agent import Agent, tool; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"anthropic", "openai", "httpx", "pydantic", "torch"} & set(loaded)

"""Every Python block in the manual runs, and prints what the text block after it shows."""

import ast
import asyncio
import inspect
import pkgutil
import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(
    r"^(?P<skip><!-- not run: .+ -->\n+)?```python\n(?P<code>(?s:.*?))^```\n"
    r"(?:\n*```text\n(?P<output>(?s:.*?))^```)?",
    re.MULTILINE,
)
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]+)")


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [it for it in PAGES if "```python" in it.read_text()], ids=name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LITE_AGENT_HOME", str(tmp_path / "home"))
    module = ModuleType("manual")
    monkeypatch.setitem(sys.modules, "manual", module)
    text = page.read_text()
    with asyncio.Runner() as runner:
        for block in BLOCK.finditer(text):
            padding = "\n" * text.count("\n", 0, block.start("code"))
            code = compile(padding + block["code"], page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if block["skip"]:
                continue
            if inspect.iscoroutine(running := eval(code, vars(module))):
                runner.run(running)
            printed = capsys.readouterr().out
            if block["output"] is not None:
                assert printed.strip() == block["output"].strip()


def test_links_lead_somewhere():
    prose = {page: re.sub(r"(?s)```.*?```", "", page.read_text()) for page in PAGES}
    links = [(page, target) for page in PAGES for target in LINK.findall(prose[page])]
    assert links
    assert [(name(page), it) for page, it in links if not (page.parent / it).exists()] == []


def test_the_limits_are_those_of_the_source():
    rows = (ROOT / "docs/limits.md").read_text().split("| --- |\n")[1].splitlines()
    assert rows
    for row in rows:
        value, constant = (cell.strip(" `") for cell in row.split("|")[2:4])
        assert pkgutil.resolve_name(f"lite_agent.{constant}") == int(value.replace(",", "")), row


def test_the_tests_named_for_the_promises_exist():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/promises.md").read_text()))
    assert named
    assert named <= set(
        re.findall(r"def (\w+)", (ROOT / "tests/core/test_promises.py").read_text())
    )


def test_each_golden_file_is_in_the_table_of_formats():
    page = (ROOT / "CONTRIBUTING.md").read_text()
    golden = [it.name for it in (ROOT / "tests/golden").glob("*-v[0-9]*")]
    assert golden
    assert [it for it in golden if f"tests/golden/{it}" not in page] == []

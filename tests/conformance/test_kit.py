"""The framework, tried with suites made for the purpose."""

import asyncio
import json
import subprocess
import sys
import threading
from pathlib import Path
from xml.etree import ElementTree

import anyio
import pytest

from lite_agent import ConfigError
from lite_agent.testing import check_conformance
from lite_agent.testing.conformance.kit import Suite, entrances
from lite_agent.testing.conformance.kit.roles import ROLES, suite_for
from scripts.conformance_rules import rules_page

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(monkeypatch):
    def run(*checks, factory=object, on_trio=None, **options):
        suite = Suite("toy", "Any factory.", options=("colour",))
        for check in checks:
            suite.rule(check.__name__, "It holds.", hint="Mend it.")(check)
        if on_trio:
            suite.on_trio(on_trio)
        monkeypatch.setattr(entrances, "suite_for", lambda role: suite)
        return check_conformance("toy", factory, **options)

    return run


def outcomes(report):
    return [result.outcome for result in report.results]


async def passes(case):
    await case.make()


async def differs(case):
    case.step("add(1, 1)")
    case.equal(3, 2, "the sum")


async def lacks(case):
    case.not_offered("it has no wings")


async def cannot(case):
    case.skip("there is no wind")


async def raises(case):
    raise ValueError("\x1b<bad>\x00\ud800")


def test_a_failure_says_how_to_see_it_again_and_mend_it(run):
    report = run(passes, differs, lacks, cannot, seed=7)
    assert not report
    assert str(report).splitlines() == [
        "pass        toy.passes",
        "FAIL        toy.differs: It holds.",
        "    expected: the sum: 2",
        "    actual:   3",
        "    reproduction:",
        "        add(1, 1)",
        "    seed: 7",
        "    hint: Mend it.",
        "not offered toy.lacks: it has no wings",
        "skipped     toy.cannot: there is no wind",
        "",
        "The toy does not conform (pass: 1, fail: 1, not offered: 1, skipped: 1; seed 7).",
    ]
    assert run(passes, lacks, cannot)


def test_the_json_form_is_stable(run):
    report = json.loads(run(passes, differs, lacks).to_json())
    for result in report["results"]:
        result["seconds"] = 0
    assert report == json.loads((ROOT / "tests/golden/conformance-v1.json").read_text())


def test_any_text_makes_valid_xml(run):
    [suite] = ElementTree.fromstring(run(passes, raises, lacks).to_junit().encode())
    assert [suite.get(it) for it in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert r"ValueError: \x1b<bad>\x00\ud800 (test_kit.py:" in suite[1].find("failure").text


def test_a_case_that_exits_or_is_cancelled_fails_alone(run):
    async def exits(case):
        sys.exit(0)

    async def cancels(case):
        raise asyncio.CancelledError

    assert outcomes(run(exits, cancels, passes)) == ["fail", "fail", "pass"]


async def waits(case):
    await anyio.sleep_forever()


async def spins(case):
    while True:
        pass


async def swallows(case):
    while True:
        try:
            await asyncio.sleep(3600)
        except asyncio.CancelledError:
            continue


@pytest.mark.parametrize("hangs", [waits, spins, swallows])
def test_a_case_that_hangs_fails_and_is_ended(run, hangs):
    threads = []

    async def noted(case):
        threads.append(threading.current_thread())
        await hangs(case)

    [result] = run(noted, timeout=0.1).failures
    assert "timeout" in result.failure.actual
    threads[0].join(10)
    assert not threads[0].is_alive()


def test_the_rest_run_after_a_case_that_blocks_its_loop(run):
    gate = threading.Event()

    async def blocks(case):
        case.step("gate.wait()", kind="wait")
        gate.wait()

    report = run(blocks, lacks, timeout=0.5)
    gate.set()
    assert outcomes(report) == ["fail", "not offered"]
    assert report.failures[0].failure.reproduction == "gate.wait()"


def test_the_timeout_is_for_a_step_and_not_for_the_case(run):
    async def plods(case):
        for _ in range(14):
            case.progress()
            await anyio.sleep(0.05)

    assert run(plods, timeout=0.6)


def test_what_was_made_is_closed_once_even_after_a_failure(run):
    closed = []

    class Resource:
        async def aclose(self):
            closed.append(self)

    async def makes(case):
        assert await case.make() is await case.make()
        case.fail("this", "that")

    async def factory(only=Resource()):  # noqa: B008
        return only

    assert run(makes, factory=factory).failures[0].failure.actual == "that"
    assert len(closed) == 1


def test_trio_is_an_ability(run):
    async def needs_asyncio(case):
        await asyncio.sleep(0.001)

    assert outcomes(run(needs_asyncio, on_trio=needs_asyncio)) == ["pass", "not offered"]
    assert outcomes(run(on_trio=passes)) == ["pass"]
    assert not run(needs_asyncio, backend="trio")


def test_the_seed_and_options_reach_a_case(run):
    seen = []

    async def draws(case):
        seen.append((case.random.random(), case.options["colour"]))

    for seed in (1, 1, 2):
        run(draws, seed=seed, colour="red")
    assert seen[0] == seen[1] != seen[2]
    assert seen[0][1] == "red"


async def test_it_can_be_called_from_a_running_loop(run):
    assert outcomes(run(passes)) == ["pass"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"factory": 7}, "cannot be called"),
        ({"factory": lambda: 1 / 0}, "The factory raised ZeroDivisionError"),
        ({"rules": "nothing*"}, "No toy rule matches"),
        ({"timeout": 0}, "above 0"),
        ({"backend": "curio"}, "asyncio"),
        ({"color": "red"}, "no option 'color'"),
    ],
)
def test_a_suite_that_cannot_run_says_why(run, options, message):
    with pytest.raises(ConfigError, match=message):
        run(passes, **options)


@pytest.mark.parametrize(
    ("role", "options"),
    [
        ("tool", {"sample_arguments": ["Paris"]}),
        ("policy", {"sample_calls": ["bash"]}),
        ("sandbox", {"confines": ["write"]}),
        ("codec", {"sole_argument": ["code"]}),
        ("provider", {"render": "my_module:render"}),
        ("provider", {"live": True}),
    ],
)
def test_a_bad_option_is_refused_and_not_held_against_the_strategy(role, options):
    [option] = options
    with pytest.raises(ConfigError, match=f"{option} takes"):
        check_conformance(role, lambda *_: object(), rules="*e", **options)


def test_the_page_of_rules_is_current():
    page = (ROOT / "docs" / "conformance-rules.md").read_text(encoding="utf-8")
    assert page == rules_page(), "run python scripts/conformance_rules.py"
    assert all(f"`{rule.id}`" in page for role in ROLES for rule in suite_for(role).rules)


def python(*arguments, cwd):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=100)


def test_importing_the_kit_imports_no_suite_and_no_test_library(tmp_path):
    code = "import sys, lite_agent.testing; print(*sys.modules)"
    modules = set(python("-c", code, cwd=tmp_path).stdout.split())
    assert "lite_agent.testing.conformance" in modules
    assert not modules & {"pytest", "hypothesis", "lite_agent.testing.conformance.checkpointer"}


@pytest.mark.slow
def test_three_lines_make_a_test_of_each_rule_with_no_plugin(tmp_path, monkeypatch):
    (tmp_path / "test_mine.py").write_text(
        "from lite_agent.strategies import FileCheckpointer\n"
        "from lite_agent.testing import conformance_tests\n"
        "def files(name): return FileCheckpointer(name)\n"
        "rules = ['durable.shared', 'lease.race']\n"
        "test_files = conformance_tests('checkpointer', files, durable=True, rules=rules)\n"
        "test_none = conformance_tests('checkpointer', str, rules='append.head')\n"
    )
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    output = python("-m", "pytest", "-v", cwd=tmp_path).stdout
    assert "test_files[checkpointer.durable.shared] PASSED" in output
    assert "test_files[checkpointer.lease.race] SKIPPED" in output
    assert "test_none[checkpointer.append.head] FAILED" in output
    assert "hint: Entries are numbered" in output

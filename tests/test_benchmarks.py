"""The benchmarks run and check their work. No test here looks at a time."""

import re
import subprocess
import sys

import httpx
import pytest

from benchmarks import environment, report, workloads
from benchmarks.job import WORD, Job, fetch_record
from benchmarks.measuring import Results, measure
from benchmarks.server import serving


def command(*arguments):
    words = [sys.executable, "-m", "benchmarks", "--python", sys.executable, *arguments]
    return subprocess.run(words, cwd=environment.ROOT, capture_output=True, encoding="utf-8")


@pytest.mark.slow
def test_a_quick_run_gives_a_figure_in_every_workload():
    done = command("--quick", "--only", "lite_agent", "lite_agent_memory", "httpx_floor")
    assert done.returncode == 0, done.stderr
    assert len(re.findall(r"\| lite-agent \| [\d,.]+ \(1\) \|", done.stdout)) == len(
        workloads.names()
    )
    assert "| Bare loop, httpx (the floor) |" in done.stdout
    assert "| lite-agent, `MemoryCheckpointer` |" in done.stdout


def test_a_partial_run_cannot_replace_the_published_tables():
    done = command("--quick", "--write")
    assert done.returncode == 2 and "needs a full run" in done.stderr


def test_a_missing_contestant_is_skipped_and_a_broken_one_fails(capfd):
    with serving() as url:
        wrong = url.replace("http:", "unknown:")
        results = measure("http", ["absent", "httpx_floor"], sys.executable, wrong, quick=True)
    assert results.skipped == {"absent": "`benchmarks.contestants.absent` is not installed"}
    assert results.failed == ["httpx_floor"] and not results.samples
    assert "UnsupportedProtocol" in capfd.readouterr().err


def test_peers_that_cannot_be_installed_leave_this_interpreter(tmp_path, capfd):
    (tmp_path / "file").touch()
    assert environment.with_peers(tmp_path / "file" / "venv") == sys.executable
    assert "The peers could not be installed" in capfd.readouterr().err


@pytest.mark.parametrize(("calls", "text"), [([0], WORD), ([0, 1, 1], WORD), ([0, 1], "")])
async def test_work_that_was_not_done_has_no_figure(calls, text):
    async def run():
        for number in calls:
            await fetch_record(number)
        return text

    with pytest.raises(RuntimeError, match="was not done"):
        await Job(calls=2).cpu_seconds(run)


def test_the_server_refuses_a_history_that_was_cut_short():
    messages = [{"role": "tool", "content": "record 0"}]
    with serving() as url:
        request = {"model": Job(2).model, "messages": messages}
        response = httpx.post(f"{url}/chat/completions", json=request, trust_env=False)
    assert response.status_code == 400 and "every tool result" in response.text


@pytest.mark.parametrize(
    ("ours", "verdict"), [(150, "1.50 | 1.00 | met"), (151, "1.51 | 1.00 | **missed**")]
)
def test_the_page_gets_the_verdict_and_keeps_its_prose(ours, verdict, tmp_path):
    samples = {("lite_agent", 100): [100, ours, 900], ("httpx_floor", 100): [100]}
    results = Results(workloads.load("http"), samples, skipped={"agno": "it is not installed"})
    page = tmp_path / "page.md"
    page.write_text(f"Above\n{report.BEGIN}\nstale\n{report.END}\nBelow\n")
    report.write(page, report.render("A machine.", [results]))

    text = page.read_text("utf-8")
    assert f"| 1.50 | {verdict} |" in text and f"| lite-agent | {ours} (3) |" in text
    assert "Agno was skipped: it is not installed." in text
    assert text.startswith("Above\n") and text.endswith("Below\n") and "stale" not in text

"""`lite-agent doctor`, and `--local` in `run` and in the REPL."""

import json
import shutil
import subprocess
import sys

import pytest

from lite_agent.cli import main
from lite_agent.testing import call
from tests.components import missing
from tests.local.servers import NATIVE, stand_in

NAMES = [
    *("loopback", "local-model", "probe", "codec", "tokenizer", "window", "sandbox"),
    *("deny-by-default", "tool-security", "out-of-reach", "storage", "audit"),
]


@pytest.fixture(autouse=True)
def work(project, monkeypatch):
    if not shutil.which("bwrap"):
        missing("bubblewrap is not installed")
    (project / "work").mkdir()
    monkeypatch.chdir(project / "work")
    return project / "work"


def at(server):
    return ["--model", "llama.cpp:m", "--base-url", server.url]


def test_a_sound_machine_exits_with_0(capsys):
    with stand_in() as server:
        assert main(["doctor", "--json", *at(server)]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["version"], report["ok"]) == (1, True)
    assert [it["name"] for it in report["checks"]] == NAMES
    assert all(list(it) == ["name", "status", "detail", "fix"] for it in report["checks"])


def test_all_that_is_broken_is_reported_with_the_way_out(project, monkeypatch, capsys):
    monkeypatch.setenv("LITE_AGENT_SANDBOX", "off")
    options = ["--tool", f"{project}/my_tools.py:add", "--store", "here.db"]
    with stand_in(kind="openai", model="\x1b[2J") as server:
        assert main(["doctor", "--model", "openai", "--base-url", server.url, *options]) == 1
    out = capsys.readouterr().out
    lines = [line.split() for line in out.splitlines()]
    broken = [words[1] for words in lines if words[0] == "broken"]
    assert broken == ["window", "sandbox", "tool-security", "out-of-reach"]
    assert len(lines) == len(NAMES) + len(broken)
    assert "LITE_AGENT_WINDOW" in out
    assert "\x1b" not in out


def test_no_hosted_model_is_chosen(monkeypatch, capsys):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
    monkeypatch.setenv("LITE_AGENT_FORBID_MODEL_CALLS", "1")
    assert main(["doctor"]) == 1
    assert main(["run", "Hi", "--local"]) == 2
    assert "'loopback' is broken: No model is named." in capsys.readouterr().err


@pytest.mark.parametrize(("value", "more"), [("1", ["--bare"]), ("maybe", [])])
def test_the_setting_is_never_passed_over(value, more, monkeypatch, capsys):
    monkeypatch.setenv("LITE_AGENT_LOCAL", value)
    with stand_in() as server:
        assert main(["run", "Hi", *at(server), *more]) == 2
    assert "LITE_AGENT_LOCAL" in capsys.readouterr().err
    assert server.connections == 0


def test_run_denies_what_is_not_allowed_and_says_how_to_go_on(work, monkeypatch, capsys):
    monkeypatch.setenv("LITE_AGENT_LOCAL", "True")
    calls = [call("write_file", path="a", content="x"), call("bash", command="touch b")]
    with stand_in(calls) as server:
        assert main(["run", "Go", *at(server), "--allow", "write_file", "--max-turns", "1"]) == 3
    assert [it.name for it in work.iterdir()] == ["a"]
    assert " --local" in capsys.readouterr().err


@pytest.mark.slow
def test_the_repl_checks_each_model_that_it_is_given():
    with stand_in("First.", *NATIVE, "Second.") as server:
        typed = "One\n/model anthropic:claude default\n/model llama.cpp:other\nTwo\n"
        command = [sys.executable, "-m", "lite_agent", "--local", *at(server)]
        done = subprocess.run(command, input=typed, capture_output=True, text=True, timeout=120)
    shown = done.stdout + done.stderr
    assert all(it in shown for it in ("First.", "'loopback' is broken", "Second."))
    assert server.requests[-1].body["model"] == "other"

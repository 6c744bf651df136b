import csv
import json
import shutil
from pathlib import Path

import pytest

from lite_agent.cli import main
from lite_agent.middleware.audit.appending import append, note

GOLDEN = Path(__file__).parents[1] / "golden" / "audit-v1.jsonl"


@pytest.fixture
def audit(project, capsys, monkeypatch):
    shutil.copy(GOLDEN, "log")
    monkeypatch.setenv("LITE_AGENT_AUDIT_KEY", "golden key")

    def command(*arguments):
        return main(["audit", *arguments]), *capsys.readouterr()

    return command


def test_an_intact_log_exits_with_0_and_a_broken_one_with_1(audit):
    head = audit("head", "log")[1].strip()
    lines = GOLDEN.read_bytes().splitlines(keepends=True)
    assert audit("verify", "log") == (0, f"intact: {len(lines)} records\nhead: {head}\n", "")

    Path("log").write_bytes(b"".join(lines[:2] + lines[3:]))
    assert audit("verify", "log") == (1, f"{Path.cwd() / 'log'}:3: removed: record 3 is gone\n", "")

    Path("log").write_bytes(b"".join(lines[:5]))
    code, out, _ = audit("verify", "log", "--head", head)
    assert (code, "log:6: cut" in out) == (1, True)


def test_the_key_comes_from_a_variable_or_a_file(audit, monkeypatch):
    monkeypatch.delenv("LITE_AGENT_AUDIT_KEY")
    monkeypatch.setenv("MINE", "golden key")
    Path("key").write_bytes(b"\xef\xbb\xbfgolden key\r\n")
    assert audit("verify", "log")[0] == 2
    assert audit("verify", "log", "--key-env", "MINE")[0] == 0
    assert audit("verify", "log", "--key-file", "key")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["verify", "nothing"], "no audit log"),
        (["head", "nothing"], "no audit log"),
        (["query", "nothing"], "no audit log"),
        (["verify", "."], "regular file"),
        (["verify", "log", "--head", ""], "is no head"),
        (["verify", "log", "--key-file", "nothing"], "key file"),
        (["verify", "log", "--key-env", "LITE_AGENT_UNSET"], "not set"),
        (["export", "my_tools.py"], "my_tools.py:2 is not an audit record"),
    ],
)
def test_what_cannot_run_exits_with_2(audit, arguments, cause):
    code, out, err = audit(*arguments)
    assert (code, out) == (2, "")
    assert cause in err


def test_query_and_export_take_the_same_filters(audit):
    filters = ["--session", "s", "--type", "approval_*", "--tool", "add", "--since", "2001-01-01"]
    rows = [line.split("\t") for line in audit("query", "log", *filters)[1].splitlines()]
    assert [row[3:6] for row in rows] == [
        ["approval_request", "add", "-"],
        ["approval_resolved", "add", "ada"],
    ]
    exported = audit("export", "log", *filters)[1]
    assert exported == audit("query", "log", "--json", *filters)[1]
    assert [json.loads(line)["n"] for line in exported.splitlines()] == [int(it[0]) for it in rows]
    table = audit("export", "log", "--format", "csv", *filters)[1]
    assert [row["by"] for row in csv.DictReader(table.splitlines())] == ["", "ada"]
    assert audit("query", "log", "--until", "2001-01-01T00:00Z") == (0, "", "")


@pytest.mark.parametrize("arguments", [["query"], ["export"], ["export", "--format", "csv"]])
def test_recorded_text_cannot_drive_the_terminal(audit, arguments):
    text = "\x1b[2J\x9b\x7f\u202e\nforged"
    append(Path("other").absolute(), [{**note("custom", text=text), "tool": text}], None, None)
    out = audit(*arguments, "other")[1]
    assert "forged" in out
    assert all(it.isprintable() and it[0] != "f" for it in out.expandtabs().splitlines())

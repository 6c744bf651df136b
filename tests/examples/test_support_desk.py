import subprocess
import sys
from pathlib import Path

import pytest

from examples import support_desk

PROMPT = "I was charged twice for order 42 on 4111 1111 1111 1111."


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LITE_AGENT_MODEL", raising=False)


def in_a_new_process(*arguments):
    command = [sys.executable, "-W", "error", support_desk.__file__, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_refund_is_approved_from_another_process_after_the_first_has_ended():
    said = in_a_new_process("say", "ada", PROMPT)
    assert said == "billing: A manager has to approve that. ($0.000210)\n"
    assert not Path("refunds.txt").exists()

    assert in_a_new_process("approve", "ada") == "billing: Order 42 is refunded. ($0.000105)\n"
    assert Path("refunds.txt").read_text("utf-8") == "42\n"

    stored = b"".join(it.read_bytes() for it in Path().glob("desk.db*") if it.is_file())
    assert b"order 42 on [card]" in stored
    assert b"4111 1111" not in stored


async def test_a_refund_is_listed_until_it_is_approved_and_is_paid_once(capsys):
    await support_desk.main(["say", "ada", "I was charged twice."])
    await support_desk.main(["say", "ada", "It is order 7."])
    for command in (["waiting"], ["approve", "ada"]) * 2:
        await support_desk.main(command)
    assert capsys.readouterr().out.splitlines() == [
        "billing: Which order? ($0.000210)",
        "billing: A manager has to approve that. ($0.000105)",
        "ada: refund {'order': 7}",
        "billing: Order 7 is refunded. ($0.000105)",
        "Nothing waits for ada.",
    ]
    assert Path("refunds.txt").read_text("utf-8") == "7\n"

"""The evaluation example, on the real pydantic-evals and a scripted model."""

import runpy
from pathlib import Path

import pytest

from lite_agent.testing import FakeProvider, call

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "evaluation.py")

pytestmark = pytest.mark.slow  # importing pydantic-evals takes seconds


def test_the_program_reports_the_case_that_the_model_gets_wrong(monkeypatch, capsys):
    monkeypatch.delenv("LITE_AGENT_MODEL", raising=False)
    report = runpy.run_path(EXAMPLE, run_name="__main__")["report"]
    passed = {it.name: it.assertions["EqualsExpected"].value for it in report.cases}
    assert passed == {"charge": True, "refund": False, "late": True}
    assert report.cases[-1].assertions["CalledTool"].value
    assert [it.metrics["output_tokens"] for it in report.cases] == [5, 5, 10]
    assert "Evaluation Summary" in capsys.readouterr().out


def test_a_right_answer_without_the_lookup_is_noticed():
    guesses = FakeProvider([call("final_answer", value="shipping")] * 3)
    late = runpy.run_path(EXAMPLE)["evaluate"](guesses).cases[-1]
    assert late.assertions["EqualsExpected"].value
    assert not late.assertions["CalledTool"].value

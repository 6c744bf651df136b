import pytest

from lite_agent.codemode import MontyExecutor
from lite_agent.testing.conformance import check_conformance, conformance_tests
from tests.codemode.running import confined_python

test_monty = conformance_tests("executor", MontyExecutor)


@pytest.mark.slow
def test_cpython():
    executor = confined_python()
    report = check_conformance("executor", lambda: executor)
    assert [str(it) for it in report.results if it.outcome != "pass"] == []


def test_the_suite_finds_an_executor_that_shares_variables():
    class Sharing(MontyExecutor):
        async def open(self, *arguments):
            if not hasattr(Sharing, "only"):
                Sharing.only = await super().open(*arguments)
            return Sharing.only

    (result,) = check_conformance("executor", Sharing, rules="variables.apart").results
    assert result.outcome == "fail"

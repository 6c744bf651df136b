import os
import sys
import venv

import pytest

from lite_agent import ConfigError
from lite_agent.codemode import MontyExecutor, PythonExecutor
from lite_agent.testing.conformance import check_conformance, conformance_tests
from tests.codemode.running import coder, confined_python, run

test_monty = conformance_tests("executor", MontyExecutor)


@pytest.mark.slow
def test_cpython():
    executor = confined_python()
    report = check_conformance("executor", lambda: executor)
    assert [str(it) for it in report.results if it.outcome != "pass"] == []


@pytest.mark.slow
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_another_python_brings_its_packages_into_the_default_sandbox(tmp_path):
    confined_python()
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "mine.py").write_text("answer = 42")
    # As when the environment is made with a link such as ~/.local/bin/python3.
    (tmp_path / "link").symlink_to(os.path.realpath(sys.executable))
    (tmp_path / "env/bin/python").unlink()
    (tmp_path / "env/bin/python").symlink_to(tmp_path / "link")
    async with coder(executor=PythonExecutor(python=tmp_path / "env/bin/python")) as agent:
        assert await run(agent, "import mine\nprint(mine.answer)") == "42"


def test_a_python_that_is_not_there_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="cannot be run: No such file"):
        PythonExecutor(python=tmp_path / "python")


def test_the_suite_finds_an_executor_that_shares_variables():
    class Sharing(MontyExecutor):
        async def open(self, *arguments):
            if not hasattr(Sharing, "only"):
                Sharing.only = await super().open(*arguments)
            return Sharing.only

    (result,) = check_conformance("executor", Sharing, rules="variables.apart").results
    assert result.outcome == "fail"

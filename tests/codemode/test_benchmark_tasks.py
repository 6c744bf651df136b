from dataclasses import replace

import pytest

from benchmarks.code_mode.company import Company
from benchmarks.code_mode.running import attempt, ideal
from benchmarks.code_mode.tasks import TASKS


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.slow
@pytest.mark.parametrize("code", [False, True])
async def test_each_ideal_transcript_does_its_task(code):
    assert len(Company().tools()) == 30
    for task in TASKS:
        assert (await attempt(task, ideal(task, code=code), code=code)).passed, task.name


async def test_a_right_answer_without_the_effects_does_not_pass():
    idle = replace(TASKS[1], code=f"print({TASKS[1].answer})")
    assert not (await attempt(idle, ideal(idle, code=True), code=True)).passed

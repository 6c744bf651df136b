"""On CPython, the model is told of a task that came to nothing."""

import pytest

from tests.codemode.running import Shop, coder, confined_python, run

pytestmark = pytest.mark.slow


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def test_a_task_that_is_not_awaited_is_told_with_its_line():
    shop = Shop()
    async with coder(shop.tools, executor=confined_python()) as agent:
        said = await run(agent, "await note('a')\nasyncio.create_task(pay(1))\nprint('ok', end='')")
        assert said.splitlines() == [
            "ok",
            "[A task that was not awaited was cancelled unfinished when the program ended. "
            "It is from line 2: asyncio.create_task(pay(1))]",
            "[Calls not made: pay]",
            "[Await each task. Calls that had begun are not taken back.]",
        ]
        said = await run(agent, "asyncio.ensure_future(pay(2))\n6 * 7")
        assert said.startswith("42\n[A task") and "line 1: asyncio.ensure_future" in said
        assert shop.effects == ["a"]

        program = "async def fail():\n    1 / 0\nkept = asyncio.create_task(fail())\n"
        said = await run(agent, program + "await note('b')")
        assert "failed with ZeroDivisionError: division by zero. It is from line 3" in said
        assert await run(agent, "del kept\nawait note('c')") == "'c'"


async def test_tasks_that_were_seen_to_are_not_told():
    program = """
async def fail():
    1 / 0
done, failed = asyncio.create_task(note('a')), asyncio.create_task(fail())
slow = asyncio.create_task(asyncio.sleep(60))
asyncio.create_task(asyncio.sleep(0))
await done
await asyncio.gather(failed, fail(), return_exceptions=True)
try:
    await asyncio.wait_for(asyncio.sleep(60), 0.001)
except TimeoutError:
    slow.cancel()
print('ok')
"""
    async with coder(Shop().tools, executor=confined_python()) as agent:
        assert await run(agent, program) == "ok"

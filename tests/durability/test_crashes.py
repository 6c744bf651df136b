from random import Random

import pytest

from lite_agent.strategies import FileCheckpointer, SQLiteCheckpointer
from tests.durability.crashes import Kill, moments, random_kills, survive


def test_a_killed_run_resumes_with_no_effect_repeated_and_no_entry_lost(connect, tmp_path):
    random, passed = Random(connect.func.__name__), moments(connect, tmp_path)
    for where in sorted(set(passed)):
        moment = random.choice([index for index, it in enumerate(passed) if it == where])
        assert survive(connect, tmp_path, f"s{moment}", [Kill(moment)]) == [where]
    survive(connect, tmp_path, "again", random_kills(random, len(passed)), "trio")


@pytest.mark.slow
def test_it_does_so_wherever_the_kill_falls(connect, tmp_path):
    # What differs by the moment is the kernel's doing, so one backend gets them all.
    step = 1 if connect.func is SQLiteCheckpointer else 3
    for moment in range(0, len(moments(connect, tmp_path)), step):
        assert survive(connect, tmp_path, f"s{moment}", [Kill(moment), Kill(moment % 5)])


class Forgetful(FileCheckpointer):
    """Loses the last acknowledged batch when a process starts."""

    has_forgotten = False

    async def head(self, session_id, /):
        if self.has_forgotten:
            return await super().head(session_id)
        self.has_forgotten = True
        log = await self.read(session_id)
        last = max((i for i, it in enumerate(log) if b'"kind":"spent"' in it), default=0)
        await self.delete(session_id)
        return await self.append(session_id, log[:last], 0)


def test_the_checks_catch_a_backend_that_forgets(tmp_path):
    def connect():
        return Forgetful(tmp_path)

    moment = moments(connect, tmp_path).index("in a tool, after its effect")
    with pytest.raises(AssertionError, match="An effect happened twice"):
        survive(connect, tmp_path, "s", [Kill(moment)])

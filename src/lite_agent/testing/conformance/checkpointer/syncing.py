"""The rule for the optional `sync`. No power is cut, so whether it reaches the disk is not seen."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial

from lite_agent.foundation.abilities import offers
from lite_agent.testing.conformance.checkpointer.storage import numbered, rule, together, two
from lite_agent.testing.conformance.kit import Case


@rule(
    "sync",
    "Optional: `sync` changes nothing. It works on a session that is held, is missing, was "
    "written by another checkpointer, or is being appended to.",
    hint="Flush the session's file and its folder by their names. Do not create the file, and do "
    "not take the session's lock: the run that calls `sync` has it.",
)
async def _sync(case: Case) -> None:
    a, b = await two(case)
    if not offers(a.raw, "sync"):
        case.not_offered("it has no sync")
    await a.call("sync", "s")
    await a.expect_listed([])
    log = numbered(1, 3)
    await b.append("s", log[:1], 0)
    async with a.raw.lock("s") if offers(a.raw, "lock") else nullcontext():
        await a.call("sync", "s")
        await a.append("s", log[1:2], 1)
        case.step("# these at once:")
        sync = partial(a.call, "sync", "s")
        await together([sync, partial(a.append, "s", log[2:], 2), sync])
    await b.expect_log("s", log)
    await b.delete("s")
    await a.call("sync", "s")
    await a.expect_listed([])

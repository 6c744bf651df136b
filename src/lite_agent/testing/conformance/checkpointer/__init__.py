"""The checkpointer's suite."""

from lite_agent.testing.conformance.kit import Case, Suite

SUITE = Suite("checkpointer", "`factory(name)` returns a `Checkpointer`.")


@SUITE.rule("empty", "A session that does not exist has head 0.", hint="Return 0.")
async def _empty(case: Case) -> None:
    case.equal(await (await case.make("empty")).head("s"), 0, "the head")

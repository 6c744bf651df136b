"""What the tests of the suites share. `LITE_AGENT_TEST_RUNS=20` repeats each verdict."""

import os
from contextlib import suppress

import anyio
import pytest

from lite_agent.testing import check_conformance
from lite_agent.testing.conformance.kit.roles import suite_for

RUNS = int(os.environ.get("LITE_AGENT_TEST_RUNS", "1"))


def unpassed(role, factory, **options):
    """Demand that it conforms, and name the rules that were skipped or are not offered."""
    for seed in range(RUNS):
        report = check_conformance(role, factory, seed=seed, **options)
        assert report, "\n".join(map(str, report.failures))
    return {it.rule.removeprefix(f"{role}.") for it in report.results if it.outcome != "pass"}


class Bugs(list):
    """Broken implementations, each with the rule that names its bug."""

    def __init__(self, role):
        self.role = role

    def of(self, rule, says, *, slow=False, **options):
        """`says` is part of what the failure reports, so that no other accident counts."""

        def add(factory):
            values = (factory, f"{self.role}.{rule}", says, options)
            self.append(pytest.param(values, id=factory.__name__, marks=[pytest.mark.slow] * slow))
            return factory

        return add

    def check(self, factory, rule, says, options):
        for seed in range(RUNS):
            report = check_conformance(self.role, factory, rules=rule, seed=seed, **options)
            assert [it.rule for it in report.failures] == [rule], str(report)
            failure = report.failures[0].failure
            assert says in f"{failure.expected} {failure.actual}"

    def untried(self):
        tried = {it.values[0][1] for it in self} | {f"{self.role}.trio"}
        return {rule.id for rule in suite_for(self.role).rules} - tried


async def wait_through_a_cancel():
    with suppress(BaseException):
        await anyio.sleep(5)


class Connection:
    """Opened when it is made, and so unusable once it is closed."""

    closed = False

    def use(self):
        if self.closed:
            raise RuntimeError("the connection is closed")

    async def aclose(self):
        self.closed = True

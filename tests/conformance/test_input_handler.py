"""The input handler's suite passes what is right, and names the bug of what is not."""

import asyncio
import io
from dataclasses import dataclass

import anyio
import pytest

from lite_agent import Answer, Deny
from lite_agent.strategies import CallbackHandler
from tests.conformance.roles import Bugs, Connection, unpassed, wait_through_a_cancel

BUGS = Bugs("input-handler")
SHIPPED = {CallbackHandler: lambda says: CallbackHandler(lambda ctx, pending: says)}


@pytest.mark.parametrize("kind", SHIPPED)
def test_a_shipped_handler_conforms(kind):
    assert unpassed("input-handler", SHIPPED[kind]) <= {"cancel", "close"}


@dataclass
class Person:
    says: str | None


class Chat(Person):
    async def answer(self, ctx, pending):
        await asyncio.sleep(0.002)
        return Deny(reason="Nobody is there.") if self.says is None else Answer(self.says)


def test_a_slow_handler_for_asyncio_conforms():
    assert unpassed("input-handler", Chat) - {"cancel"} == {"close", "trio"}


@BUGS.of("decision", "'Paris'")
class ReturnsBareText(Person):
    async def answer(self, ctx, pending):
        return self.says


@BUGS.of("decision", "can be stored")
class AnswersWithAWidget:
    async def answer(self, ctx, pending):
        return Answer(self)


@BUGS.of("awkward", "IndexError")
class ExpectsOptions:
    async def answer(self, ctx, pending):
        return Answer(pending.options[0])


@BUGS.of("unchanged", "arguments afterwards")
class AddsAnOption:
    async def answer(self, ctx, pending):
        pending.call.arguments.get("options", []).append("Something else")


@BUGS.of("says.text", "são paulo")
class LowersTheCase(Person):
    async def answer(self, ctx, pending):
        return Answer(self.says.lower())


@BUGS.of("says.option", "value=0")
class AnswersByNumber(Person):
    async def answer(self, ctx, pending):
        return Answer(pending.options.index(self.says) if pending.options else self.says)


@BUGS.of("says.nothing", "value=''")
class AnswersForThePerson(Person):
    async def answer(self, ctx, pending):
        return Answer(self.says or "")


@BUGS.of("again", "closed file")
class ClosesItsInput(Person):
    def __init__(self, says):
        self.input = io.StringIO(f"{says}\n" * 9)

    async def answer(self, ctx, pending):
        with self.input as lines:
            return Answer(lines.readline().strip())


@BUGS.of("concurrent", "KeyError")
class KeyedByCall:
    def __init__(self):
        self.open = {}

    async def answer(self, ctx, pending):
        self.open[pending.call.id] = pending
        await anyio.sleep(0.05)
        del self.open[pending.call.id]


@BUGS.of("cancel", "it returned")
class TakesACancelForARefusal:
    async def answer(self, ctx, pending):
        await wait_through_a_cancel()
        return Deny()


@BUGS.of("close", "connection is closed")
class StaysClosed(Connection):
    async def answer(self, ctx, pending):
        self.use()


@pytest.mark.parametrize("bug", BUGS)
def test_a_bug_is_caught_by_the_rule_that_names_it(bug):
    BUGS.check(*bug)


def test_each_rule_has_a_bug_to_catch():
    assert not BUGS.untried()

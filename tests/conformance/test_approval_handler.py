"""The approval handler's suite passes what is right, and names the bug of what is not."""

import asyncio

import anyio
import pytest

from lite_agent import Approve, Deny
from lite_agent.strategies import CallbackHandler
from tests.conformance.roles import Bugs, Connection, unpassed

BUGS = Bugs("approval-handler")
SHIPPED = {CallbackHandler: lambda says: CallbackHandler(lambda ctx, pending: says)}


@pytest.mark.parametrize("kind", SHIPPED)
def test_a_shipped_handler_conforms(kind):
    assert unpassed("approval-handler", SHIPPED[kind]) <= {"cancel", "close"}


class Chat:
    def __init__(self, says):
        self.says = says

    async def approve(self, ctx, pending):
        await asyncio.sleep(3600 if self.says is None else 0.01)
        return Approve(by="ada") if self.says else Deny(by="ada", reason="No.")


@pytest.mark.slow
def test_a_handler_for_asyncio_that_waits_for_ever_conforms():
    assert unpassed("approval-handler", Chat) - {"cancel"} == {"close", "trio"}


class Defers:
    async def approve(self, ctx, pending):
        return None


def test_without_a_scripted_person_what_they_say_is_not_tried():
    unseen = {"says.yes", "says.no", "says.nothing", "cancel", "close"}
    assert unpassed("approval-handler", Defers) == unseen


class Person:
    def __init__(self, says):
        self.typed = {True: "yes", False: "no", None: ""}[says]


@BUGS.of("decision", "'allow'")
class ReturnsAWord:
    async def approve(self, ctx, pending):
        return "allow"


@BUGS.of("decision", "can be stored")
class NamesByNumber:
    async def approve(self, ctx, pending):
        return Approve(by=4711)


@BUGS.of("awkward", "KeyError")
class ExpectsACommand:
    async def approve(self, ctx, pending):
        return pending.call.arguments["command"].startswith("git ")


@BUGS.of("unchanged", "***")
class RedactsInPlace:
    async def approve(self, ctx, pending):
        if "password" in pending.call.arguments:
            pending.call.arguments["password"] = "***"
        return True


@BUGS.of("says.yes", "False")
class KnowsOnlyTheLetter(Person):
    async def approve(self, ctx, pending):
        return self.typed == "y"


@BUGS.of("says.no", "True")
class TakesAnyWordForYes(Person):
    async def approve(self, ctx, pending):
        return bool(self.typed)


@BUGS.of("says.nothing", "True")
class ApprovesUnlessRefused(Person):
    async def approve(self, ctx, pending):
        return self.typed != "no"


@BUGS.of("again", "InvalidStateError")
class OneFuture:
    def __init__(self):
        self.reply = asyncio.Future()

    async def approve(self, ctx, pending):
        self.reply.set_result(True)
        return await self.reply


@BUGS.of("concurrent", "AttributeError")
class OneSlot:
    async def approve(self, ctx, pending):
        self.waiting = pending
        await anyio.sleep(0.05)
        decided, self.waiting = self.waiting.id, None
        return Approve(by=decided)


@BUGS.of("cancel", "it returned True")
class ApprovesAtTheExpiry:
    async def approve(self, ctx, pending):
        try:
            await asyncio.sleep(5)
        except (TimeoutError, asyncio.CancelledError):
            return True


@BUGS.of("cancel", "another question")
class StaysBusy:
    busy = False

    async def approve(self, ctx, pending):
        if self.busy:
            raise RuntimeError("another question is open")
        self.busy = True
        await anyio.sleep(5)
        self.busy = False


@BUGS.of("close", "connection is closed")
class StaysClosed(Connection):
    async def approve(self, ctx, pending):
        self.use()


@pytest.mark.parametrize("bug", BUGS)
def test_a_bug_is_caught_by_the_rule_that_names_it(bug):
    BUGS.check(*bug)


def test_each_rule_has_a_bug_to_catch():
    assert not BUGS.untried()

"""The approval handler's suite."""

from __future__ import annotations

from lite_agent.core import Approve, Deny
from lite_agent.testing.conformance.handlers import Request, Role, add_life_rules, add_value_rules
from lite_agent.testing.conformance.kit import Case, Suite, show

SUITE = Suite(
    "approval-handler",
    "`factory()` returns an `ApprovalHandler` that needs no real person. If it has a parameter "
    "`says`, it scripts one who says yes (True), no (False) or nothing (None). Option: `deps`.",
    options=("deps",),
)

_ROLE = Role(
    method="approve",
    returns=(Approve, Deny, bool),
    returns_in_words="`Approve`, `Deny`, a bool or None",
    tool="bash",
    usual=Request("The rule 'default' asks for approval.", arguments={"command": "git status"}),
    usually_says=True,
    put=lambda ctx, call, request, handler: ctx.request_approval(
        call, request.prompt, handler=handler, expires_in=request.expires_in
    ),
)

add_value_rules(SUITE, _ROLE, [Request("")])


def _approves(value: object) -> bool:
    return value is True or isinstance(value, Approve)


@SUITE.rule(
    "says.yes",
    "Optional: a yes approves.",
    hint='Return True or `Approve(...)`. Nothing else approves: not 1, and not "yes".',
)
async def _yes(case: Case) -> None:
    if not _approves(value := await _ROLE.hear(case, True)):
        case.fail("True or Approve(...)", show(value))


@SUITE.rule(
    "says.no",
    "Optional: a no denies.",
    hint='Return False or `Deny(...)`. None means "later", and `bool("no")` is True.',
)
async def _no(case: Case) -> None:
    value = await _ROLE.hear(case, False)
    if value is not False and not isinstance(value, Deny):
        case.fail("False or Deny(...)", show(value))


@SUITE.rule(
    "says.nothing",
    "Optional: silence does not approve.",
    hint="At a timeout or the end of the input, return None or `Deny(...)`.",
)
async def _nothing(case: Case) -> None:
    if _approves(value := await _ROLE.hear(case, None)):
        case.fail("None, a denial, or a longer wait", show(value))


add_life_rules(SUITE, _ROLE)

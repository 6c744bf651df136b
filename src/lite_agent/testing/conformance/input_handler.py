"""The input handler's suite."""

from __future__ import annotations

from lite_agent.core import Answer, Deny
from lite_agent.testing.conformance.handlers import Request, Role, add_life_rules, add_value_rules
from lite_agent.testing.conformance.kit import Case, Suite, show

SUITE = Suite(
    "input-handler",
    "`factory()` returns an `InputHandler` that needs no real person. If it has a parameter "
    "`says`, it scripts one who gives this text, or nothing (None). Option: `deps`.",
    options=("deps",),
)

_CITIES = ("Paris", "Rome")
_ROLE = Role(
    method="answer",
    returns=(Answer, Deny),
    returns_in_words="`Answer`, `Deny` or None",
    tool="ask_user",
    usual=Request("Which city?", _CITIES, {"question": "Which city?", "options": list(_CITIES)}),
    usually_says="Paris",
    put=lambda ctx, _, request, handler: ctx.request_input(
        request.prompt, request.options, handler=handler, expires_in=request.expires_in
    ),
)

add_value_rules(
    SUITE,
    _ROLE,
    [
        Request("Which city?"),
        Request("Which city?", ("Paris",)),
        Request("Which city?", ("Paris", "", "Paris", *(f"City {it}" for it in range(40)))),
    ],
)


async def _answers(case: Case, says: str, request: Request) -> None:
    value = await _ROLE.hear(case, says, request)
    if not isinstance(value, Answer) or value.value != says:
        case.fail(show(Answer(says)), show(value))


@SUITE.rule(
    "says.text",
    "Optional: what the person says is the answer, letter for letter.",
    hint="Return `Answer(text)`, without the line's end, and in the person's own case.",
)
async def _text(case: Case) -> None:
    await _answers(case, "São Paulo, or 東京", Request("Which city?"))


@SUITE.rule(
    "says.option",
    "Optional: a chosen option is answered by its text.",
    hint="The model knows no numbering of yours: return `Answer(pending.options[number])`.",
)
async def _option(case: Case) -> None:
    for city in _CITIES:
        await _answers(case, city, _ROLE.usual)


@SUITE.rule(
    "says.nothing",
    "Optional: silence is no answer.",
    hint="At a timeout or the end of the input, return None or `Deny(...)`, not `Answer(None)`.",
)
async def _nothing(case: Case) -> None:
    if isinstance(value := await _ROLE.hear(case, None), Answer):
        case.fail("None, Deny(...), or a longer wait", show(value))


add_life_rules(SUITE, _ROLE)

"""Conditions on a call's arguments: `{"options.force": {"equals": true}}`.

A test has three answers. What has the wrong type, or is a list that matches only in part, is
neither a yes nor a no, and `not` leaves it so: it then counts for a guard, and not for an `allow`.
"""

from __future__ import annotations

import json
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from fnmatch import translate
from functools import partial
from typing import Any

from lite_agent.core import ConfigError
from lite_agent.strategies.policies.parts import Match

Test = Callable[[Any], Match]

_SPELLINGS = {"gt": "greater", "lt": "less", "startsWith": "starts_with"}
# The plain characters that a regex with no alternatives is anchored by, less any that is repeated.
_ANCHORED = re.compile(r"(?s)(?!.*\|)\^([\w /:@-]+)(?![*?{(])")
_OPERATORS = "glob, regex, equals, greater, less, in, starts_with, contains, not"


@dataclass(frozen=True, slots=True)
class Condition:
    """A test of the value at a dotted path.

    For the index: a string that may pass starts with `prefix`, and a number lies within `bounds`.
    """

    path: tuple[str, ...]
    test: Test
    prefix: str
    bounds: tuple[float, float] | None

    @classmethod
    def parse(cls, path: str, spec: object) -> Condition:
        """Compile a condition, or raise `ConfigError` with its place."""
        if not isinstance(path, str) or not all(path.split(".")):
            raise ConfigError(f"when: {path!r} is no argument name or dotted path.")
        spec = spec if isinstance(spec, Mapping) else {"equals": spec}
        test = _all_of(spec, f"when.{path}")
        return cls(tuple(path.split(".")), test, _prefix(spec), _bounds(spec))


def lookup(value: Any, path: Iterable[str]) -> Any:
    """The value at a path, or None. A name applied to a list gives that field of each item."""
    for step in path:
        if isinstance(value, Mapping):
            value = value.get(step)
        elif isinstance(value, list) and step.isdecimal():
            value = value[int(step)] if int(step) < len(value) else None
        elif isinstance(value, list):
            value = [lookup(item, [step]) for item in value]
        else:
            return None
    return value


def literal_prefix(glob: str) -> str:
    """A glob's text up to its first wildcard."""
    return re.split(r"[*?\[]", glob, maxsplit=1)[0]


def rounded(value: Any) -> float | None:
    """The float nearest to a number or the text of one. Rounding keeps the order, ties apart."""
    number = _number(value)
    return None if number is None else float(number)


def _bounds(spec: Mapping[str, Any]) -> tuple[float, float] | None:
    limits = {
        _SPELLINGS.get(name, name): number
        for name, operand in spec.items()
        if not isinstance(operand, str) and (number := rounded(operand)) is not None
    }
    if "equals" in limits:
        return limits["equals"], limits["equals"]
    if limits.keys() & {"greater", "less"}:
        return limits.get("greater", -math.inf), limits.get("less", math.inf)
    return None


def _prefix(spec: Mapping[str, Any]) -> str:
    if isinstance(glob := spec.get("glob"), str):
        return literal_prefix(glob)
    if anchored := _ANCHORED.match(spec.get("regex", "")):
        return anchored[1]
    texts = [spec.get(name) for name in ("equals", "starts_with", "startsWith")]
    return next((text for text in texts if isinstance(text, str)), "")


def _all_of(spec: Mapping[str, Any], place: str) -> Test:
    if not spec:
        raise ConfigError(f"{place}: it needs one of {_OPERATORS}.")
    tests = [_test(name, operand, f"{place}.{name}") for name, operand in spec.items()]
    if len(tests) == 1:
        return tests[0]

    def test(value: Any) -> Match:
        answers = [each(value) for each in tests]
        return False if False in answers else None if None in answers else True

    return test


def _test(name: str, operand: Any, place: str) -> Test:
    match _SPELLINGS.get(name, name), operand:
        case "not", _:
            spec = operand if isinstance(operand, Mapping) else {"equals": operand}
            return partial(_negated, _all_of(spec, place))
        case "equals", _:
            return partial(_equals, operand)
        case "in", list() | tuple() | set() | frozenset():
            return partial(_each, partial(_one_of, list(operand)))
        case "contains", _:
            return partial(_contains, operand)
        case "glob", str():
            return partial(_each, partial(_of_text, re.compile(translate(operand)).match))
        case "regex", str():
            return partial(_each, partial(_of_text, _regex(operand, place).search))
        case "starts_with", str():
            return partial(_each, partial(_of_text, lambda text: text.startswith(operand)))
        case ("greater" | "less") as kind, int() | float() if _number(operand) is not None:
            compare = operator.gt if kind == "greater" else operator.lt
            return partial(_each, partial(_of_number, compare, _number(operand)))
        case ("in" | "glob" | "regex" | "starts_with" | "greater" | "less") as kind, _:
            wanted = {"in": "a list", "greater": "a number", "less": "a number"}.get(kind, "text")
            raise ConfigError(f"{place}: it takes {wanted}, not {operand!r}.")
    raise ConfigError(f"{place}: there is no such test; use one of {_OPERATORS}.")


def _regex(pattern: str, place: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ConfigError(f"{place}: {pattern!r} is no regular expression: {error}.") from error


def _negated(test: Test, value: Any) -> Match:
    answer = test(value)
    if answer is None or (value is None and not answer):  # nothing is known of what is absent
        return None
    return not answer


def _each(test: Test, value: Any) -> Match:
    if not isinstance(value, list):
        return test(value)
    answers = {_each(test, item) for item in value} or {False}
    return answers.pop() if len(answers) == 1 else None


def _equals(expected: Any, value: Any) -> Match:
    if isinstance(value, list) and not isinstance(expected, list):
        return _each(partial(_equals, expected), value)
    if value == expected:
        return True if isinstance(value, bool) == isinstance(expected, bool) else None
    if isinstance(value, str) and isinstance(expected, int | float):
        # A tool without a schema of ours may well read "true" or "5" as the value.
        same = value.strip().lower() == json.dumps(expected)
        return None if same or (_number(value) == _number(expected) is not None) else False
    return False


def _one_of(choices: list[Any], value: Any) -> Match:
    answers = {_equals(choice, value) for choice in choices}
    return True if True in answers else None if None in answers else False


def _contains(item: Any, value: Any) -> Match:
    if isinstance(value, str):
        return item in value if isinstance(item, str) else None
    if isinstance(value, list | Mapping):
        return _one_of(list(value), item)
    return False if value is None else None


def _of_text(test: Callable[[str], object], value: Any) -> Match:
    if isinstance(value, str):
        return bool(test(value))
    return False if value is None else None


def _of_number(compare: Callable[[Any, Any], bool], limit: Any, value: Any) -> Match:
    number = _number(value)
    if number is None:
        return False if value is None else None
    return compare(number, limit)


def _number(value: Any) -> Decimal | None:
    """Also from text, which is how JSON carries a `Decimal`."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return None
    return None if number.is_nan() else number

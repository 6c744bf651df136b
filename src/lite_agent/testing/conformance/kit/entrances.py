"""The ways in: a function, and tests for pytest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from importlib.util import find_spec
from typing import Any

from lite_agent.core import ConfigError
from lite_agent.testing.conformance.kit.case import Trial
from lite_agent.testing.conformance.kit.report import Report
from lite_agent.testing.conformance.kit.roles import suite_for
from lite_agent.testing.conformance.kit.running import run_rule
from lite_agent.testing.conformance.kit.suite import Rule, Suite

TIMEOUT = 20.0


def check_conformance(
    role: str,
    factory: Callable[..., object],
    *,
    durable: bool = False,
    rules: str | Sequence[str] = (),
    seed: int = 0,
    timeout: float = TIMEOUT,
    backend: str = "asyncio",
    **options: Any,
) -> Report:
    """Try what `factory` makes against a role's rules. It blocks, and works inside a loop too.

    `rules` picks some by id or glob. `timeout` is the seconds that one step of a case may take.
    Raises `ConfigError` if the suite cannot be run.
    """
    suite = suite_for(role)
    trial = Trial(factory, seed, timeout, durable, backend, options=options)
    results = tuple(run_rule(rule, trial) for rule in plan(suite, trial, rules))
    return Report(suite.role, seed, results)


def conformance_tests(
    role: str,
    factory: Callable[..., object],
    *,
    durable: bool = False,
    rules: str | Sequence[str] = (),
    seed: int = 0,
    timeout: float = TIMEOUT,
    backend: str = "asyncio",
    **options: Any,
) -> Callable[..., None]:
    """`check_conformance` as a pytest test for each rule. Assign it to a name like `test_mine`."""
    import pytest

    trial = Trial(factory, seed, timeout, durable, backend, options=options)

    def test(rule: Rule) -> None:
        result = run_rule(rule, trial)
        if result.outcome == "fail":
            pytest.fail(str(result), pytrace=False)
        if result.outcome != "pass":
            pytest.skip(f"{result.outcome}: {result.reason}")

    chosen = plan(suite_for(role), trial, rules)
    return pytest.mark.parametrize("rule", chosen, ids=[rule.id for rule in chosen])(test)


def plan(suite: Suite, trial: Trial, patterns: str | Sequence[str]) -> list[Rule]:
    """The rules to run, or `ConfigError` if something that was asked for cannot work."""
    if not callable(trial.factory):
        kind = type(trial.factory).__name__
        raise ConfigError(f"The factory is a {kind}, which cannot be called. {suite.factory}")
    if not trial.timeout > 0:
        raise ConfigError(f"The timeout must be above 0 seconds, not {trial.timeout}.")
    if trial.backend not in ("asyncio", "trio") or find_spec(trial.backend) is None:
        raise ConfigError(f"The backend is asyncio, or trio if installed; not {trial.backend!r}.")
    for option in trial.options:
        if option not in suite.options:
            raise ConfigError(f"The {suite.role} suite has no option {option!r}.")
    for check in suite.option_checks:
        check(trial)
    return _matching(suite, [patterns] if isinstance(patterns, str) else patterns or ["*"])


def _matching(suite: Suite, patterns: Sequence[str]) -> list[Rule]:
    chosen: set[str] = set()
    for pattern in patterns:
        globs = (pattern, f"{suite.role}.{pattern}")
        ids = {it.id for it in suite.rules if any(fnmatchcase(it.id, glob) for glob in globs)}
        if not ids:
            raise ConfigError(f"No {suite.role} rule matches {pattern!r}.")
        chosen |= ids
    return [rule for rule in suite.rules if rule.id in chosen]

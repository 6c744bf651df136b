"""Check a strategy against every rule of its contract."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import cast

from lite_agent.cli.references import load
from lite_agent.cli.terminal import Exit, escape_controls
from lite_agent.core import ConfigError


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments."""
    parser.epilog = "Exit code: 0 conforms, 1 does not, 2 could not run."
    add = parser.add_argument
    add("role", metavar="ROLE", help="the kind of strategy, such as checkpointer or provider")
    add("factory", metavar="MODULE:FACTORY", help="what makes one; also FILE.py:FACTORY")
    add("--durable", action="store_true", help="add the cases that need several processes")
    add("--json", action="store_true", help="print the report as JSON")
    add("--junit", metavar="FILE", type=Path, help="also write the report as JUnit XML")
    add("--rule", metavar="GLOB", action="append", default=[], help="only these; can be repeated")
    add("--seed", type=int, default=0, help="for the random cases; default: 0")
    add("--timeout", metavar="SECONDS", type=float, help="for each step of a case; default: 20")
    add("--backend", choices=("asyncio", "trio"), default="asyncio", help="default: asyncio")
    add("--render", metavar="MODULE:NAME", help="for a provider: writes its wire format")
    add("--live", metavar="URL", help="for a provider: try it on this real endpoint")


def execute(options: argparse.Namespace) -> Exit:
    """Run the suite, and print each result as it comes."""
    from lite_agent.testing.conformance.kit.case import Trial
    from lite_agent.testing.conformance.kit.entrances import TIMEOUT, plan
    from lite_agent.testing.conformance.kit.report import Report
    from lite_agent.testing.conformance.kit.roles import suite_for
    from lite_agent.testing.conformance.kit.running import run_rule

    suite, out, results = suite_for(options.role), sys.stdout, []
    timeout = TIMEOUT if options.timeout is None else options.timeout
    _write(options.junit, "")  # a bad path is found at once, and no old report stays
    with redirect_stdout(sys.stderr):  # what the strategy prints is no part of the report
        factory = _factory(options.factory)
        trial = Trial(
            factory, options.seed, timeout, options.durable, options.backend, options.factory
        )
        given = {"live": options.live, "render": options.render and _factory(options.render)}
        trial.options = {name: value for name, value in given.items() if value}
        for rule in plan(suite, trial, options.rule):
            results.append(run_rule(rule, trial))
            if not options.json:
                print(escape_controls(str(results[-1])), file=out, flush=True)
    report = Report(suite.role, trial.seed, tuple(results))
    print(report.to_json() if options.json else f"\n{report.summary}", flush=True)
    _write(options.junit, report.to_junit())
    return Exit.OK if report else Exit.FAILED


def _factory(reference: str) -> Callable[..., object]:
    try:
        return cast("Callable[..., object]", load(reference))
    except SystemExit as error:
        raise ConfigError(f"Importing {reference} called sys.exit({error.code!r}).") from error


def _write(path: Path | None, text: str) -> None:
    if path is not None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise ConfigError(f"The JUnit file cannot be written: {error}.") from error

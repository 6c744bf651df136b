"""Measure lite-agent beside bare loops and other frameworks, and print the tables."""

import argparse
import os
import shutil
import sys

from benchmarks import environment, report, workloads
from benchmarks.measuring import measure
from benchmarks.server import serving

PAGE = environment.ROOT / "docs/benchmarks.md"


def options() -> argparse.Namespace:
    names = workloads.names()
    everyone = sorted({it for name in names for it in workloads.load(name).contestants})
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--workloads", nargs="+", choices=names, default=names, metavar="NAME", help="%(choices)s")
    add("--only", nargs="+", choices=everyone, default=everyone, metavar="NAME", help="%(choices)s")
    add("--python", help="use this interpreter, install nothing, and skip the peers that it lacks")
    add("--quick", action="store_true", help="one sample of each workload's smallest case")
    add("--write", action="store_true", help="put a full run's tables in docs/benchmarks.md")
    given = parser.parse_args()
    is_full = set(given.workloads) == set(names) and set(given.only) == set(everyone)
    if given.write and (given.quick or not is_full):
        parser.error("--write replaces every table, so it needs a full run")
    if given.python:
        found = shutil.which(given.python) or parser.error(f"there is no {given.python!r} to run")
        given.python = os.path.abspath(found)  # not resolved: a venv's Python is a link
    return given


def main() -> None:
    given = options()
    python = given.python or environment.with_peers()
    measured = []
    with serving() as url:
        for name in given.workloads:
            if entrants := [it for it in workloads.load(name).contestants if it in given.only]:
                print(f"Measuring {name}", file=sys.stderr)
                measured.append(measure(name, entrants, python, url, given.quick))
    if not measured:
        sys.exit("None of these contestants takes part in these workloads.")
    tables = report.render(environment.describe(python), measured)
    print(tables)
    if any(results.failed for results in measured):
        sys.exit("A contestant failed, for the reason above.")
    if not any(results.samples for results in measured):
        sys.exit("Every contestant was skipped.")
    if given.write:
        report.write(PAGE, tables)


if __name__ == "__main__":
    main()

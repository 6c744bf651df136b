"""Samples as Markdown tables."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import mode

from benchmarks.measuring import Results
from benchmarks.workloads import Best, Cell, Target, Workload

BEGIN, END = "<!-- begin: written by python -m benchmarks --write -->", "<!-- end -->"


def render(measured: Sequence[Results]) -> str:
    machine = mode(results.machine for results in measured)
    sections = [machine]
    verdicts = [
        _verdict(results, target)
        for results in measured
        for target in results.workload.targets
        if results.cells(target)
    ]
    if verdicts:
        head = ["Work", "Figure", "Against", "Target", "Measured", "By lowest samples", "Verdict"]
        sections += ["### Targets", _table(head, verdicts)]
    for results in measured:
        sections += [f"### {results.workload.title}", *_figures(results)]
        if results.machine != machine:
            sections.append(f"This table is from {results.machine}")
    return "\n\n".join(sections)


def write(page: Path, report: str) -> None:
    """Replace what stands between the page's two marks."""
    before, _, rest = page.read_text("utf-8").partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise SystemExit(f"{page} was not changed: it needs the lines {BEGIN} and {END}.")
    page.write_text(f"{before}{BEGIN}\n\n{report}\n\n{END}{after}", "utf-8")


def _figures(results: Results) -> list[str]:
    workload, samples = results.workload, results.samples
    labels = workload.contestants
    cases = [case for case in workload.cases if any((name, case) in samples for name in labels)]
    rows = [
        [label, *(_figure(results, (name, case)) for case in cases)]
        for name, label in labels.items()
        if any((name, case) in samples for case in cases)
    ]
    blocks = [_table(["Contestant", *map(workload.column.format, cases)], rows)] if rows else []
    blocks += [f"{labels[name]} was skipped: {why}." for name, why in results.skipped.items()]
    return blocks + [f"{labels[name]} failed: see its traceback." for name in results.failed]


def _figure(results: Results, cell: Cell) -> str:
    if cell not in results.samples:
        return "failed" if cell[0] in results.failed else ""
    middle = results.figure(cell)
    return f"{middle:,.{1 if abs(middle) < 100 else 0}f} ({len(results.samples[cell])})"


def _verdict(results: Results, target: Target) -> list[str]:
    workload, limit = results.workload, target.limit
    cell, *bases = results.cells(target)
    measured, lowest, against = results.figure(cell), min(results.samples[cell]), ""
    for base in bases:
        measured, lowest = measured / results.figure(base), lowest / min(results.samples[base])
        against = _name(workload, base) + (
            " (the best peer)" if isinstance(target.base, Best) else ""
        )

    def worded(value: float) -> str:
        if not bases:
            return f"{value:,.0f}"
        return f"{1 / value:.2f} times under" if limit and limit < 1 else f"{value:.2f} times"

    aim, verdict = "none", ""
    if limit is not None:
        aim = f"{1 / limit:g} times under" if limit < 1 else f"at most {limit:g}"
        verdict = "met" if measured <= limit else "**missed**"
    work = workload.title.partition(":")[0]
    return [work, _name(workload, cell), against, aim, worded(measured), worded(lowest), verdict]


def _name(workload: Workload, cell: Cell) -> str:
    return f"{workload.contestants[cell[0]]}, {workload.column.format(cell[1])}"


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])

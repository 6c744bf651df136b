"""Samples as Markdown tables."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median

from benchmarks.measuring import Results
from benchmarks.workloads import Cell, Target, Workload

BEGIN, END = "<!-- begin: written by python -m benchmarks --write -->", "<!-- end -->"


def render(machine: str, measured: Sequence[Results]) -> str:
    sections = [machine]
    verdicts = [
        _verdict(results, target)
        for results in measured
        for target in results.workload.targets
        if target.cell in results.samples and target.base in results.samples
    ]
    if verdicts:
        head = ["Work", "Figure", "Against", "At most", "Measured", "By lowest samples", "Target"]
        sections += ["### Targets", _table(head, verdicts)]
    for results in measured:
        sections += [f"### {results.workload.title}", *_figures(results)]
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
        [label, *(_figure(samples.get((name, case))) for case in cases)]
        for name, label in labels.items()
        if any((name, case) in samples for case in cases)
    ]
    blocks = [_table(["Contestant", *map(workload.column.format, cases)], rows)] if rows else []
    blocks += [f"{labels[name]} was skipped: {why}." for name, why in results.skipped.items()]
    return blocks + [f"{labels[name]} failed: see its traceback." for name in results.failed]


def _figure(samples: list[float] | None) -> str:
    if not samples:
        return "failed"
    middle = median(samples)
    return f"{middle:,.{1 if middle < 100 else 0}f} ({len(samples)})"


def _verdict(results: Results, target: Target) -> list[str]:
    ours, base = results.samples[target.cell], results.samples[target.base]
    ratio = median(ours) / median(base)
    return [
        results.workload.title.partition(":")[0],
        _name(results.workload, target.cell),
        _name(results.workload, target.base),
        *(f"{value:.2f}" for value in (target.limit, ratio, min(ours) / min(base))),
        "met" if ratio <= target.limit else "**missed**",
    ]


def _name(workload: Workload, cell: Cell) -> str:
    return f"{workload.contestants[cell[0]]}, {workload.column.format(cell[1])}"


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])

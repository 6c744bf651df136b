"""Takes a workload's samples. The cells take turns, so that a busy spell touches them all."""

import json
import subprocess
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from statistics import median

from benchmarks import workloads
from benchmarks.environment import ROOT, variables
from benchmarks.workloads import Best, Cell, Target, Workload

CELL_SECONDS = 1.5
"""A cell that has taken this long sits out the remaining rounds."""

DECISIVE_SECONDS, DECISIVE_SAMPLES = 8.0, 3
"""One that a target depends on goes on until it has had both of these."""


@dataclass
class Results:
    workload: Workload
    samples: dict[Cell, list[float]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason, by contestant."""
    failed: list[str] = field(default_factory=list)
    machine: str = ""

    def cells(self, target: Target) -> list[Cell]:
        """A target's own cell and then its base, if it has one. Empty if either has no figure."""
        base = target.base
        if isinstance(base, Best):
            measured = [it for it in base.contestants if (it, base.case) in self.samples]
            if not measured:
                return []
            base = min(((it, base.case) for it in measured), key=self.figure)
        cells = [target.cell] if base is None else [target.cell, base]
        return cells if all(cell in self.samples for cell in cells) else []

    def figure(self, cell: Cell) -> float:
        return median(self.samples[cell])

    def needs_more(self, cell: Cell, seconds_spent: float) -> bool:
        targets = [it for it in self.workload.targets if it.limit is not None]
        if any(cell in self.cells(target) for target in targets):
            return seconds_spent < DECISIVE_SECONDS or len(self.samples[cell]) < DECISIVE_SAMPLES
        return seconds_spent < CELL_SECONDS


def measure(name: str, contestants: Sequence[str], python: str, url: str, quick: bool) -> Results:
    workload = workloads.load(name)
    results = Results(workload)
    cases = workload.cases[:1] if quick else workload.cases
    spent: Counter[Cell] = Counter()
    with ExitStack() as stack:
        workers = {}
        for contestant in contestants:
            worker = stack.enter_context(_start(python, name, contestant, url))
            stack.callback(worker.kill)
            if _sample(worker, (contestant, cases[0]), results) is not None:  # the warm-up
                workers[contestant] = worker

        cells = [(contestant, case) for case in cases for contestant in workers]
        cells = [cell for cell in cells if cell not in workload.left_out]
        for cell in cells * (1 if quick else workload.rounds):
            if results.needs_more(cell, spent[cell]) and cell[0] not in results.failed:
                began = time.monotonic()
                if (figure := _sample(workers[cell[0]], cell, results)) is not None:
                    results.samples.setdefault(cell, []).append(figure)
                spent[cell] += time.monotonic() - began
    return results


def _start(python: str, *arguments: str) -> subprocess.Popen[bytes]:
    command, pipe = [python, "-m", "benchmarks.worker", *arguments], subprocess.PIPE
    return subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, cwd=ROOT, env=variables())


def _sample(worker: subprocess.Popen[bytes], cell: Cell, results: Results) -> float | None:
    """Ask for one figure. If there is none, note why."""
    assert worker.stdin and worker.stdout
    contestant, case = cell
    with suppress(BrokenPipeError):
        worker.stdin.write(json.dumps(case).encode() + b"\n")
    match json.loads(worker.stdout.readline() or "null"):
        case {"figure": figure}:
            return float(figure)
        case {"missing": module}:
            results.skipped[contestant] = f"`{module}` is not installed"
        case _:
            results.failed.append(contestant)
    return None

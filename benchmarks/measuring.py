"""Takes a workload's samples. The cells take turns, so that a busy spell touches them all."""

import json
import subprocess
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from benchmarks import workloads
from benchmarks.environment import ROOT, variables
from benchmarks.workloads import Cell, Workload

ROUNDS = 15
CELL_SECONDS = 6.0
"""A cell that has taken this long sits out the remaining rounds."""


@dataclass
class Results:
    workload: Workload
    samples: dict[Cell, list[float]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason, by contestant."""
    failed: list[str] = field(default_factory=list)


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
        for cell in cells * (1 if quick else ROUNDS):
            if spent[cell] < CELL_SECONDS and cell[0] not in results.failed:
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

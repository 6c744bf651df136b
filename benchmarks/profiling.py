"""Where a cell's CPU time goes: `profiling WORKLOAD CONTESTANT CASE URL`, with the case as JSON.

A timer samples the stack, since a tracing profiler would overstate code made of many small calls.
Time in C counts for the Python function that called it.
"""

import asyncio
import gc
import json
import os
import signal
import sys
import time
from collections import Counter
from types import FrameType

from benchmarks import workloads

SECONDS = 5.0
COLLECTOR, THREADS = "(garbage collector)", "(other threads)"


def package_of(module: str) -> str:
    """The top package, or for ours the layer."""
    parts = module.split(".")
    return ".".join(parts[:2]) if parts[0] == "lite_agent" else parts[0]


def shares(heading: str, costs: Counter[str], total: float, rows: int = 25) -> str:
    lines = [
        f"| {cost / total:5.1%} | `{name}` |"
        for name, cost in costs.most_common(rows)
        if cost >= total / 500
    ]
    return "\n".join([f"| Share | {heading} |", "| --- | --- |", *lines])


class Sampler:
    """Charges the main thread's CPU time since the last sample to the stack that it finds."""

    def __init__(self) -> None:
        self.packages: Counter[str] = Counter()
        self.functions: Counter[str] = Counter()
        self.ours: Counter[str] = Counter()
        self._collecting_since = self._collected = 0.0

    def __enter__(self) -> None:
        self._charged_to, self._others = time.thread_time(), _in_other_threads()
        gc.callbacks.append(self._collecting)
        signal.signal(signal.SIGPROF, self._sample)
        signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)

    def __exit__(self, *error: object) -> None:
        signal.setitimer(signal.ITIMER_PROF, 0)
        gc.callbacks.remove(self._collecting)
        self.packages[COLLECTOR] = self._collected

    def _collecting(self, phase: str, info: object) -> None:
        if phase == "start":
            self._collecting_since = time.thread_time()
        else:
            self._collected += time.thread_time() - self._collecting_since

    def _sample(self, number: int, frame: FrameType | None) -> None:
        if frame is None or frame.f_globals is globals():
            return
        others = _in_other_threads()
        elsewhere, self._others = others - self._others, others
        self.packages[THREADS] += elsewhere
        now = time.thread_time() - self._collected
        spent = now - self._charged_to
        if frame.f_code.co_name == "select" and elsewhere > spent:
            return  # this thread was asleep, and another set off the timer
        self._charged_to = now

        stack = []
        while frame:
            stack.append((frame.f_globals.get("__name__", "?"), frame.f_code.co_qualname))
            frame = frame.f_back
        self.packages[package_of(stack[0][0])] += spent
        self.functions[":".join(stack[0])] += spent
        if innermost := next((it for it in stack if it[0].startswith("lite_agent")), None):
            self.ours[":".join(innermost)] += spent

    def report(self) -> str:
        total = self.packages.total()
        tables = {
            "Package": self.packages,
            "Function, its own time": self.functions,
            "Function of lite-agent, with what it calls in other packages": self.ours,
        }
        return "\n\n".join(shares(name, costs, total) for name, costs in tables.items() if costs)


def _in_other_threads() -> float:
    return time.process_time() - time.thread_time()


async def profile(trial: workloads.Trial, seconds: float = SECONDS) -> str:
    await trial()
    gc.collect()
    sampler, until, figures = Sampler(), time.monotonic() + seconds, []
    with sampler:
        while not figures or time.monotonic() < until:
            figures.append(await trial())
    if len(figures) > 100 and len(set(figures)) == 1:
        return "This figure is a size, which is taken once: there is no time to profile."
    mean = sum(figures) / len(figures)
    return f"The figure was {mean:,.1f}, the mean of {len(figures)}.\n\n{sampler.report()}"


def main(name: str, contestant: str, case: str, url: str) -> None:
    workload, cell = workloads.load(name), (contestant, json.loads(case), url)
    with asyncio.Runner() as loop:
        if workload.profile:
            report = workload.profile(*cell)
        else:
            report = loop.run(profile(workload.prepare(*cell)))
        print(f"{workload.title}. {report}", flush=True)
        os._exit(0)  # as a worker does


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The most memory that a process holds while it serves 1,000 runs at once.

A peak cannot be taken twice in one process, so each has one sample.
"""

import re
import sys
from pathlib import Path

from benchmarks import contestants
from benchmarks.job import Job
from benchmarks.workloads import Best, Target, Trial, Workload

LONE, MANY, ADDED = "One run", "1,000 at once", "Added by the 1,000"
RUNS = {LONE: 1, MANY: 1000}

_peaks: dict[str, float] = {}


def peak_megabytes() -> float:
    if sys.platform == "linux":  # where `getrusage` would count the parent's peak too
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2


def prepare(contestant: str, case: str, url: str) -> Trial:
    jobs = {name: Job(calls=1, runs=runs) for name, runs in RUNS.items()}
    needed = [name for name in ([LONE] if case == LONE else RUNS) if name not in _peaks]
    runners = {name: contestants.build(contestant, url, jobs[name].model) for name in needed}

    async def trial() -> float:
        for name, run in runners.items():
            if name not in _peaks:
                await jobs[name].cpu_seconds(run)
                _peaks[name] = peak_megabytes()
        return _peaks[MANY] - _peaks[LONE] if case == ADDED else _peaks[case]

    return trial


WORKLOAD = Workload(
    title="Memory: MiB resident at the peak",
    contestants={
        name: contestants.LABELS[name]
        for name in ("lite_agent", "lite_agent_aiohttp", *contestants.PEERS)
    },
    cases=(LONE, MANY, ADDED),
    prepare=prepare,
    rounds=1,
    targets=[Target(("lite_agent", it), Best(contestants.PEERS, it), 1) for it in (MANY, ADDED)],
)

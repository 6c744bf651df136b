"""One contestant's process for one workload: `worker WORKLOAD CONTESTANT URL`.

For each case that it reads, as a line of JSON, it writes one sample: `{"figure": ...}`. If a
package is missing, it writes `{"missing": ...}`.
"""

import asyncio
import gc
import json
import os
import sys
import time
from functools import cache
from statistics import fmean

from benchmarks import workloads

SAMPLE_SECONDS = 0.1
"""A short trial is repeated for this long, so that it meets as much noise as a long one does."""


async def sample(trial: workloads.Trial) -> float:
    gc.collect()
    until = time.monotonic() + SAMPLE_SECONDS
    figures = [await trial()]
    while time.monotonic() < until:
        figures.append(await trial())
    return fmean(figures)


def main(name: str, contestant: str, url: str) -> None:
    answers, sys.stdout = sys.stdout, sys.stderr  # a library may print
    workload = workloads.load(name)
    trial_for = cache(lambda case: workload.prepare(contestant, case, url))
    with asyncio.Runner() as loop:
        for line in sys.stdin:
            try:
                trial = trial_for(json.loads(line))
            except ModuleNotFoundError as error:
                answer = {"missing": error.name}
            else:
                answer = {"figure": loop.run(sample(trial))}
            print(json.dumps(answer), file=answers, flush=True)
        os._exit(0)  # spares each contestant a way of closing its clients


if __name__ == "__main__":
    main(*sys.argv[1:])

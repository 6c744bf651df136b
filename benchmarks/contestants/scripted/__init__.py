"""The contestants with no server: each module has `build(job) -> Runner`, which does not stream.

Each peer's model does the least that its framework allows. None reads or copies the history.
"""

from collections.abc import Iterator
from importlib import import_module
from itertools import cycle

from benchmarks.job import Job, Runner


def build(name: str, job: Job) -> Runner:
    if name.startswith("lite_agent"):
        return import_module(f"{__name__}.lite_agent").build(job, name)
    return import_module(f"{__name__}.{name}").build(job)


def script(job: Job) -> Iterator[int | None]:
    """The number of each record to fetch and then None for the answer, run after run."""
    return cycle([*range(job.calls), None])

"""A streamed run over loopback HTTP, with one tool call a turn."""

from benchmarks import contestants
from benchmarks.job import Job
from benchmarks.workloads import Target, Trial, Workload


def prepare(contestant: str, turns: int, url: str) -> Trial:
    job = Job(calls=turns - 1)
    run = contestants.load(contestant)(url, job.model)

    async def trial() -> float:
        return await job.cpu_seconds(run) / turns * 1e6

    return trial


WORKLOAD = Workload(
    title="Loopback HTTP: µs of CPU a turn",
    contestants=contestants.LABELS,
    cases=(10, 100, 400),
    column="{:,} turns",
    prepare=prepare,
    targets=[Target(("lite_agent", 100), ("httpx_floor", 100), 1.5)],
)

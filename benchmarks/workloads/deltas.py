"""One long reply, from the socket to the code that reads the run."""

from benchmarks import contestants
from benchmarks.job import Job
from benchmarks.workloads import Best, Target, Trial, Workload


def prepare(contestant: str, deltas: int, url: str) -> Trial:
    job = Job(words=deltas)
    run = contestants.build(contestant, url, job.model)

    async def trial() -> float:
        return await job.cpu_seconds(run) / deltas * 1e6

    return trial


WORKLOAD = Workload(
    title="Streaming: µs of CPU a delta",
    contestants=contestants.LABELS,
    cases=(5000,),
    column="{:,} deltas",
    prepare=prepare,
    targets=[
        Target(("lite_agent", 5000), ("httpx_floor", 5000), 2),
        Target(("lite_agent", 5000), Best(contestants.PEERS, 5000), 1 / 7),
        Target(("lite_agent_anthropic", 5000), ("lite_agent", 5000), 1.25),
        Target(("lite_agent_responses", 5000), ("lite_agent", 5000), 1.25),
    ],
)

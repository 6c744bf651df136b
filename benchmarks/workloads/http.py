"""A streamed run over loopback HTTP, with one tool call a turn."""

from benchmarks import contestants
from benchmarks.job import Job
from benchmarks.workloads import Best, Target, Trial, Workload


def prepare(contestant: str, turns: int, url: str) -> Trial:
    job = Job(calls=turns - 1)
    run = contestants.build(contestant, url, job.model)

    async def trial() -> float:
        return await job.cpu_seconds(run) / turns * 1e6

    return trial


TURNS = (10, 100, 400)
VARIANTS = {"lite_agent_stack": 1.5, "lite_agent_anthropic": 1.25, "lite_agent_responses": 1.25}

WORKLOAD = Workload(
    title="Loopback HTTP: µs of CPU a turn",
    contestants=contestants.LABELS,
    cases=TURNS,
    column="{:,} turns",
    prepare=prepare,
    targets=[
        Target(("lite_agent", 10), ("httpx_floor", 10), 1.2),
        Target(("lite_agent", 100), ("httpx_floor", 100), 1.2),
        Target(("lite_agent", 400), ("httpx_floor", 400), 1),
        Target(("lite_agent", 400), Best(contestants.PEERS, 400), 1 / 12),
        *(
            Target((name, turns), ("lite_agent", turns), limit)
            for name, limit in VARIANTS.items()
            for turns in TURNS
        ),
        *(Target(("lite_agent_aiohttp", it), ("socket_limit", it), None) for it in (10, 100)),
    ],
)

"""The kernel alone: the job of the HTTP workload, with `FakeProvider` for a model."""

from functools import partial

from benchmarks.job import NO_LIMIT, WORD, Job, fetch_record
from benchmarks.workloads import Target, Trial, Workload

CONTESTANTS = {"lite_agent": "lite-agent", "lite_agent_memory": "lite-agent, `MemoryCheckpointer`"}


def prepare(contestant: str, turns: int, url: str) -> Trial:
    from benchmarks.contestants.lite_agent import streamed_text
    from lite_agent import Agent, tool
    from lite_agent.strategies import MemoryCheckpointer
    from lite_agent.testing import FakeProvider, call

    job, tools = Job(calls=turns - 1), [tool(fetch_record)]
    calls = [call("fetch_record", number=number) for number in range(job.calls)]

    async def trial() -> float:
        model = FakeProvider([*calls, WORD])
        checkpointer = MemoryCheckpointer() if contestant == "lite_agent_memory" else None
        agent = Agent(model, tools=tools, checkpointer=checkpointer, max_turns=NO_LIMIT)
        return await job.cpu_seconds(partial(streamed_text, agent)) / turns * 1e6

    return trial


WORKLOAD = Workload(
    title="In-process: µs of CPU a turn",
    contestants=CONTESTANTS,
    cases=(10, 100, 1000, 10_000),
    column="{:,} turns",
    prepare=prepare,
    targets=[Target((name, 1000), (name, 10), 1.3) for name in CONTESTANTS],
)

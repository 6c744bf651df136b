from itertools import cycle

from benchmarks.contestants import lite_agent
from benchmarks.job import PROMPT, WORD, Job, Runner
from lite_agent.testing import FakeProvider, call


def build(job: Job, variant: str) -> Runner:
    calls = [call("fetch_record", number=number) for number in range(job.calls)]
    model = FakeProvider(cycle([*calls, WORD]))
    agent = lite_agent.agent(model, variant)

    async def text() -> str:
        try:
            if variant == "lite_agent_events":
                return await lite_agent.streamed_text(agent)
            result = await agent.send(PROMPT)
            if variant == "lite_agent_memory":  # or the logs of all samples would pile up
                await agent.sessions.delete(result.session_id)
            return result.text
        finally:
            model.requests.clear()

    return text

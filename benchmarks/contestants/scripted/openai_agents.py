from typing import Any

import agents
from agents.testing import assistant_message, function_call

from benchmarks.contestants.scripted import script
from benchmarks.job import NO_LIMIT, PROMPT, WORD, Job, Runner, fetch_record


def build(job: Job) -> Runner:
    numbers = script(job)

    class Model(agents.Model):
        """The SDK's `ScriptedModel` would make two deep copies of the history on every call."""

        async def get_response(self, *args: Any, **kwargs: Any) -> agents.ModelResponse:
            if (number := next(numbers)) is None:
                item = assistant_message(WORD)
            else:
                item = function_call("fetch_record", {"number": number}, call_id=f"call_{number}")
            return agents.ModelResponse([item], agents.Usage(), None)

        def stream_response(self, *args: Any, **kwargs: Any) -> Any:
            raise NotImplementedError

    agents.set_tracing_disabled(True)
    agent = agents.Agent(name="fetcher", model=Model(), tools=[agents.function_tool(fetch_record)])

    async def text() -> str:
        return (await agents.Runner.run(agent, PROMPT, max_turns=NO_LIMIT)).final_output

    return text

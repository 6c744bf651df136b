from typing import Any

from agno.agent import Agent
from agno.models import base
from agno.models.response import ModelResponse

from benchmarks.contestants.scripted import script
from benchmarks.job import PROMPT, WORD, Job, Runner, fetch_record


def build(job: Job) -> Runner:
    numbers = script(job)

    class Model(base.Model):
        """Agno ships no fake model."""

        async def ainvoke(self, *args: Any, **kwargs: Any) -> ModelResponse:
            if (number := next(numbers)) is None:
                return ModelResponse(role="assistant", content=WORD)
            function = {"name": "fetch_record", "arguments": f'{{"number":{number}}}'}
            call = {"id": f"call_{number}", "type": "function", "function": function}
            return ModelResponse(role="assistant", tool_calls=[call])

        def invoke(self, *args: Any, **kwargs: Any) -> Any:
            raise NotImplementedError

        invoke_stream = ainvoke_stream = invoke
        _parse_provider_response = _parse_provider_response_delta = invoke

    agent = Agent(model=Model(id="script"), tools=[fetch_record], telemetry=False)

    async def text() -> str:
        return (await agent.arun(PROMPT)).content

    return text

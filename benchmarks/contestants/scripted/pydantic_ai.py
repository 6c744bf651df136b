from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart, ToolCallPart, UsageLimits
from pydantic_ai.models.function import FunctionModel

from benchmarks.contestants.scripted import script
from benchmarks.job import NO_LIMIT, PROMPT, WORD, Job, Runner, fetch_record


def build(job: Job) -> Runner:
    numbers = script(job)

    # A plain function would run in a thread, and without usage the whole history would be counted.
    async def reply(messages: object, info: object) -> ModelResponse:
        if (number := next(numbers)) is None:
            part = TextPart(WORD)
        else:
            part = ToolCallPart("fetch_record", {"number": number}, f"call_{number}")
        return ModelResponse([part], usage=RequestUsage(input_tokens=10, output_tokens=5))

    agent = Agent(FunctionModel(reply), tools=[fetch_record])
    limits = UsageLimits(request_limit=NO_LIMIT)

    async def text() -> str:
        return (await agent.run(PROMPT, usage_limits=limits)).output

    return text

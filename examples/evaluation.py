"""Score an agent on a set of cases with pydantic-evals: `pip install pydantic-evals`.

The model is scripted, and gets one case wrong. Set LITE_AGENT_MODEL to score a real one.
"""

import asyncio
import os
from dataclasses import dataclass
from typing import Literal

from pydantic_evals import Case, Dataset, increment_eval_metric, set_eval_attribute
from pydantic_evals.evaluators import EqualsExpected, Evaluator, EvaluatorContext
from pydantic_evals.reporting import EvaluationReport

from lite_agent import Agent
from lite_agent.core import ModelProvider, ModelRequest, ToolCall, ToolMessage
from lite_agent.testing import FakeProvider, call

Team = Literal["billing", "shipping"]


def order_status(order: int) -> str:
    """Say where an order is."""
    return "in transit"


@dataclass
class CalledTool(Evaluator[str, Team, None]):
    """Judges how the agent got its answer."""

    tool: str

    def evaluate(self, ctx: EvaluatorContext[str, Team, None]) -> bool:
        return self.tool in ctx.attributes["tools"]


dataset = Dataset[str, Team, None](
    name="triage",
    cases=[
        Case(name="charge", inputs="I was charged twice.", expected_output="billing"),
        Case(name="refund", inputs="I want my money back.", expected_output="billing"),
        Case(
            name="late",
            inputs="Where is order 42?",
            expected_output="shipping",
            evaluators=(CalledTool("order_status"),),
        ),
    ],
    evaluators=[EqualsExpected()],
)


def evaluate(model: ModelProvider | str) -> EvaluationReport[str, Team, None]:
    system = "Choose the team for this message. Look up any order that it names."
    agent = Agent(model, system=system, tools=[order_status], output=Team)

    async def triage(message: str) -> Team:
        async with agent.run(message) as run:
            tools = [event.call.name async for event in run if event.type == "tool_use"]
            result = await run.result()
        set_eval_attribute("tools", tools)
        increment_eval_metric("output_tokens", result.usage.output_tokens)
        return result.output

    async def run_cases() -> EvaluationReport[str, Team, None]:
        async with agent:  # each case is a session of its own, so they run at once
            return await dataset.evaluate(triage, max_concurrency=4, progress=False)

    return asyncio.run(run_cases())


def scripted_reply(request: ModelRequest) -> ToolCall:
    """Answers by the request, since cases come in any order."""
    last = request.messages[-1]
    if not isinstance(last, ToolMessage) and "order 42" in last.text:
        return call("order_status", order=42)
    return call("final_answer", value="billing" if "charged" in last.text else "shipping")


if __name__ == "__main__":
    report = evaluate(os.environ.get("LITE_AGENT_MODEL") or FakeProvider([scripted_reply] * 4))
    report.print(include_output=True, include_durations=False)

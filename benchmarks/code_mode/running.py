"""Runs a task one way, on a scripted or a live model, and checks that it was done."""

import re
import time
from dataclasses import dataclass

from benchmarks.code_mode.company import Company
from benchmarks.code_mode.tasks import Task
from lite_agent import Agent, LiteAgentError, ModelProvider, RunResult
from lite_agent.codemode import CodeMode
from lite_agent.testing import FakeProvider, call


@dataclass(frozen=True)
class Attempt:
    passed: bool
    seconds: float
    result: RunResult | None


def ideal(task: Task, *, code: bool) -> FakeProvider:
    """With code, the answer is what the program really printed."""
    if code:
        return FakeProvider([call("run_code", code=task.code), lambda it: it.messages[-1].text])
    return FakeProvider([*task.plain, task.answer])


async def attempt(task: Task, model: ModelProvider, *, code: bool, **options) -> Attempt:
    company = Company()
    tools = task.only(company) if task.only else company.tools()
    offered = [CodeMode(tools)] if code else tools
    began = time.perf_counter()
    async with Agent(model, tools=offered, max_turns=12, **options) as agent:
        try:
            result = await agent.send(task.prompt)
        except LiteAgentError as error:
            print(f"{task.name}: {error}")
            return Attempt(False, time.perf_counter() - began, None)
    answered = result.stop_reason == "stop" and task.answer in re.findall(r"\w+", result.text)
    passed = answered and sorted(company.effects) == sorted(task.effects)
    return Attempt(passed, time.perf_counter() - began, result)

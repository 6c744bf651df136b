"""A new interpreter: the import alone, and everything up to the end of a first reply.

The second case charges a library for what it leaves to be imported on first use.
"""

import subprocess
import sys

from benchmarks import contestants
from benchmarks.workloads import Trial, Workload

IMPORTS = {
    "lite_agent": "from lite_agent import Agent, tool",
    "httpx_floor": "import httpx",
    "openai_typed": "from openai import AsyncOpenAI",
    "agno": "from agno.agent import Agent",
    "langgraph": "from langchain.agents import create_agent",
    "openai_agents": "from agents import Agent, function_tool",
    "pydantic_ai": "from pydantic_ai import Agent",
}

FIRST_REPLY = """
import asyncio
from benchmarks.contestants.{contestant} import build
from benchmarks.job import Job
asyncio.run(Job().cpu_seconds(build({url!r}, Job().model)))
"""

TIMED = """
import os, time
began = time.process_time()
{code}
print(time.process_time() - began, flush=True)
os._exit(0)
"""


def prepare(contestant: str, case: str, url: str) -> Trial:
    contestants.load(contestant)  # so that one that is not installed is skipped
    first_reply = FIRST_REPLY.format(contestant=contestant, url=url)
    program = TIMED.format(code=IMPORTS[contestant] if case == "Import" else first_reply)

    async def trial() -> float:
        return float(subprocess.check_output([sys.executable, "-c", program]).split()[-1]) * 1e3

    return trial


WORKLOAD = Workload(
    title="Start-up: ms of CPU",
    contestants={name: contestants.LABELS[name] for name in IMPORTS},
    cases=("Import", "Import and first reply"),
    prepare=prepare,
)

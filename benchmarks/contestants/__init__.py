"""Each contestant is a module with `build(url, model) -> Runner`."""

from collections.abc import Callable
from importlib import import_module

from benchmarks.job import Runner

LABELS = {
    "lite_agent": "lite-agent",
    "socket_limit": "Bare loop, socket",
    "httpx_floor": "Bare loop, httpx (the floor)",
    "openai_bytes": "Bare loop, `openai` with bytes",
    "openai_typed": "Bare loop, `openai` typed",
    "agno": "Agno",
    "langgraph": "LangGraph",
    "openai_agents": "OpenAI Agents",
    "pydantic_ai": "Pydantic AI",
}


def load(name: str) -> Callable[[str, str], Runner]:
    build: Callable[[str, str], Runner] = import_module(f"{__name__}.{name}").build
    return build

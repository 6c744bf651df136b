"""An agent with one tool, on a hosted model if an API key is set, or else a small local one."""

import os
import sys

import anyio

from lite_agent import Agent, LiteAgentError, tool
from lite_agent.middleware import Retry


@tool
def multiply(a: int, b: int) -> int:
    """Multiply two whole numbers."""
    return a * b


def choose_model() -> str:
    if model := os.environ.get("LITE_AGENT_MODEL"):
        return model
    if os.environ.get("ANTHROPIC_API_KEY"):
        return "anthropic:claude-sonnet-5-6"
    if os.environ.get("OPENAI_API_KEY"):
        return "openai:gpt-6.2-sol"
    return "transformers:ibm-granite/granite-4.0-350m"


async def main(prompt: str) -> None:
    model = choose_model()
    print(f"model:  {model}\nprompt: {prompt}", flush=True)
    agent = Agent(model, tools=[multiply], middleware=[Retry()])
    async with agent, agent.run(prompt) as run:
        async for event in run:
            if event.type == "tool_result":
                # `!r` keeps a model's words from being commands to the terminal.
                call, outcome = event.call, event.result.text
                print(f"tool:   {call.name!r} {call.arguments!r} -> {outcome!r}", flush=True)
        result = await run.result()
    print(f"answer: {result.text!r}")


if __name__ == "__main__":
    try:
        anyio.run(main, " ".join(sys.argv[1:]) or "What is 1234 times 5678?")
    except LiteAgentError as error:
        sys.exit(f"error:  {str(error)!r}")
    except KeyboardInterrupt:
        sys.exit(130)

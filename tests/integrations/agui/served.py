"""The agent of the test with two servers. Its tool holds every run until a file appears."""

import os
from pathlib import Path

import anyio

from lite_agent import Agent, AssistantMessage, ModelResponse, Text, tool
from lite_agent.core import TextDelta
from lite_agent.strategies import PostgresCheckpointer
from lite_agent.testing import call

FOLDER = Path(os.environ["FOLDER"])


class Talking:
    model = "talking"

    async def complete(self, request, sink, /):
        name, is_first = request.messages[0].text, len(request.messages) == 1
        words = ["I", " will", " wait"] if is_first else ["All", " done", " for"]
        for word in [*words, f" {name}."]:
            sink(TextDelta(word))
            await anyio.sleep(0.02)
        text = Text("".join(words) + f" {name}.")
        return ModelResponse(AssistantMessage((text, call("hold", name=name))[: 1 + is_first]))


@tool
async def hold(name: str) -> str:
    with (FOLDER / "effects").open("a") as effects:
        effects.write(f"{name}\n")
    while not (FOLDER / "go").exists():
        await anyio.sleep(0.5)
    return "held"


agent = Agent(Talking(), tools=[hold], checkpointer=PostgresCheckpointer(os.environ["DATABASE"]))

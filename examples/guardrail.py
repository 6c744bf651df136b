"""A guardrail that withholds an answer with a card number in it, and has the model try again.

The layer takes the stream for itself and passes on only what it has checked, so a rejected answer
reaches neither the run's readers nor its log. The price is that an answer arrives in one piece.
"""

import re
from dataclasses import dataclass, replace

import anyio

from lite_agent import Agent, AssistantMessage, Context, Text, UserMessage
from lite_agent.core import ModelResponse, NextModelCall, TextDelta, TurnRequest
from lite_agent.testing import FakeProvider

CARD_NUMBER = re.compile(r"\d(?:[ -]?\d){12,18}")
FEEDBACK = UserMessage.of("Give no more of a card number than its last 4 digits.", synthetic=True)
APOLOGY = AssistantMessage((Text("Sorry, I cannot answer that."),))


@dataclass(frozen=True)
class NoCardNumbers:
    attempts: int = 3

    async def wrap_model_call(
        self, ctx: Context, request: TurnRequest, call_next: NextModelCall
    ) -> ModelResponse:
        muted = replace(request, sink=lambda delta: None)
        for _ in range(self.attempts):
            response = await call_next(muted)
            if not leaks(response.message):
                break
            ctx.emit("answer_withheld")
            muted = replace(muted, messages=request.messages + [FEEDBACK])  # noqa: RUF005
        else:
            response = ModelResponse(APOLOGY, "refusal")
        if text := response.message.text:
            request.sink(TextDelta(text))
        return response


def leaks(message: AssistantMessage) -> bool:
    """Readers see a reply's reasoning and its calls too."""
    arguments = [call.malformed or str(call.arguments) for call in message.calls]
    return any(CARD_NUMBER.search(text) for text in [message.text, message.reasoning, *arguments])


async def main() -> None:
    model = FakeProvider(["Your card is 4111 1111 1111 1234.", "Your card ends in 1234."])
    agent = Agent(model, middleware=[NoCardNumbers()])
    async with agent.run("Which card do you have for me?") as run:
        async for event in run:
            if event.type == "custom":
                print(f"[{event.name}]")
            elif event.type == "text_delta":
                print(event.text)


if __name__ == "__main__":
    anyio.run(main)

"""Each contestant answers a prompt with the same tools, settings and limit on turns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

MAX_TOKENS, MAX_TURNS = 96, 4

PEER = "Pydantic AI, native calls"
OURS = {
    "`NativeCodec()`": ("NativeCodec", {}),
    "`TaggedCodec()`": ("TaggedCodec", {}),
    "`JSONCodec()`": ("JSONCodec", {}),
    "`JSONCodec(constrain=True)`": ("JSONCodec", {"constrain": True}),
    "`ReActCodec()`": ("ReActCodec", {}),
}

Tools = Sequence[Callable[..., object]]


@dataclass
class Outcome:
    """The tokens are counted also if the run fails."""

    answer: str = ""
    error: str = ""
    input_tokens: int = 0
    output_tokens: int = 0


async def attempt(name: str, url: str, model: str, prompt: str, tools: Tools) -> Outcome:
    if name == PEER:
        return await pydantic_ai(url, model, prompt, tools)
    from lite_agent import Agent, CodecError, ModelSettings, codecs
    from lite_agent.strategies import OpenAIProvider

    kind, options = OURS[name]
    agent = Agent(
        OpenAIProvider(model, base_url=url, api_key="none"),
        tools=tools,
        codec=getattr(codecs, kind)(**options),
        settings=ModelSettings(temperature=0, max_tokens=MAX_TOKENS),
        max_turns=MAX_TURNS,
    )
    outcome = Outcome()
    try:
        async with agent, agent.run(prompt) as run:
            async for event in run:
                if event.type == "model_call_end":
                    outcome.input_tokens += event.usage.input_tokens
                    outcome.output_tokens += event.usage.output_tokens
            result = await run.result()
    except CodecError as error:
        outcome.error = f"{error} {error.raw!r}"
    else:
        outcome.answer = result.text
        outcome.error = "" if result.stop_reason == "stop" else result.stop_reason
    return outcome


async def pydantic_ai(url: str, model: str, prompt: str, tools: Tools) -> Outcome:
    from pydantic_ai import (
        Agent,
        RunUsage,
        UnexpectedModelBehavior,
        UsageLimitExceeded,
        UsageLimits,
    )
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    agent = Agent(
        OpenAIChatModel(model, provider=OpenAIProvider(base_url=url, api_key="none")),
        tools=tools,
        model_settings={"temperature": 0, "max_tokens": MAX_TOKENS},
    )
    outcome, usage, limits = Outcome(), RunUsage(), UsageLimits(request_limit=MAX_TURNS)
    try:
        async with agent:
            outcome.answer = (await agent.run(prompt, usage=usage, usage_limits=limits)).output
    except (UnexpectedModelBehavior, UsageLimitExceeded) as error:
        outcome.error = str(error)
    outcome.input_tokens, outcome.output_tokens = usage.input_tokens, usage.output_tokens
    return outcome

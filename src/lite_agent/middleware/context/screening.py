"""What the user's layers let a model see, for the requests that compaction makes by itself."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any

import anyio
from anyio.lowlevel import checkpoint

from lite_agent.codecs import NativeCodec
from lite_agent.core import (
    AssistantMessage,
    Context,
    History,
    Message,
    ModelResponse,
    NextModelCall,
    ProviderError,
    TurnRequest,
)
from lite_agent.strategies.compactors.job import CompactionJob

_UNDER_WAY = (__name__, "under way")


def is_screening(ctx: Context[Any]) -> bool:
    """Whether the request that is passing the layers will not be sent."""
    return _UNDER_WAY in ctx.scratch


async def screened(
    ctx: Context[Any], request: TurnRequest, layers: Iterable[object]
) -> TurnRequest:
    """The request as the layers' `wrap_model_call` hooks pass it on. They are cancelled there.

    The package's own hooks are left out: they hide nothing, and would count a turn.
    """
    hooks = [
        hook
        for layer in layers
        if (hook := getattr(layer, "wrap_model_call", None))
        and not str(getattr(hook, "__module__", "")).startswith("lite_agent.")
    ]
    if not hooks:
        return request
    passed: list[TurnRequest] = []

    async def capture(request: TurnRequest) -> ModelResponse:
        passed.append(request)
        scope.cancel()
        await checkpoint()
        return ModelResponse(AssistantMessage(()))  # to a layer that shields its call

    step: NextModelCall = capture
    for hook in reversed(hooks):
        step = partial(_enter, hook, ctx, step)
    ctx.scratch[_UNDER_WAY] = True
    try:
        with anyio.CancelScope() as scope:
            await step(request)
    finally:
        ctx.scratch.pop(_UNDER_WAY, None)
    if not passed:
        raise ProviderError("A layer's wrap_model_call did not let these messages go to a model.")
    return passed[0]


async def screened_messages(ctx: Context[Any], messages: Sequence[Message]) -> Sequence[Message]:
    """Some messages, less what the agent's layers keep from a model."""
    model = CompactionJob.of(ctx).model
    request = TurnRequest(
        messages=History(messages), model=model, codec=NativeCodec(), sink=lambda delta: None
    )
    return (await screened(ctx, request, ctx.middleware)).messages


async def _enter(
    hook: Callable[..., Awaitable[ModelResponse]],
    ctx: Context[Any],
    call_next: NextModelCall,
    request: TurnRequest,
) -> ModelResponse:
    return await hook(ctx, request, call_next)

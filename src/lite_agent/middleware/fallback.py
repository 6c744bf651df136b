"""Turning to another model when one fails."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import get_args

from lite_agent.core import (
    ConfigError,
    Context,
    ErrorKind,
    ModelProvider,
    ModelResponse,
    NextModelCall,
    ProviderError,
    TurnRequest,
)
from lite_agent.core.events import Diagnostic
from lite_agent.foundation.tasks import close_all
from lite_agent.strategies import resolve_model

_KINDS: tuple[ErrorKind, ...] = get_args(ErrorKind)


class Fallback:
    """Asks the next model when a call fails. Each turn begins with the agent's own again.

    `on` names the kinds of error that count: by default all but `bad_request`. Listed before
    `Retry`, it lets each model have its retries first.
    """

    def __init__(
        self, *models: ModelProvider | str, on: Collection[ErrorKind] | None = None
    ) -> None:
        self.models = [resolve_model(it) if isinstance(it, str) else it for it in models]
        if not self.models or not all(isinstance(it, ModelProvider) for it in self.models):
            raise ConfigError('Fallback takes one or more providers or "provider:model" strings.')
        if on is None:
            on = [kind for kind in _KINDS if kind != "bad_request"]
        if not isinstance(on, Collection) or not all(kind in _KINDS for kind in on):
            raise ConfigError(f"on= takes a list of kinds from {_KINDS}, not {on!r}.")
        self.on = set(on)

    async def wrap_model_call(
        self, ctx: Context, request: TurnRequest, call_next: NextModelCall
    ) -> ModelResponse:
        """Go down the list. If all fail, the last one's error is raised."""
        for model in self.models:
            try:
                return await call_next(request)
            except ProviderError as error:
                if error.kind not in self.on:
                    raise
                ctx.publish(Diagnostic("fallback", f"Turning to {model.model}: {error}"))
            request = replace(request, model=model)
        return await call_next(request)

    async def aclose(self) -> None:
        """Close the models."""
        await close_all(self.models)

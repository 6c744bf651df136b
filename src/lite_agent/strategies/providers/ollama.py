"""Ollama, which cuts a prompt that is too long and answers as if it were whole.

Its Chat Completions endpoint cannot be told not to, but its own can. So a prompt that may have been
cut is put to that one too, for a single token. If it fits, the server has it cached.
"""

from __future__ import annotations

import json
from typing import Any

from lite_agent.core import DeltaSink, ModelResponse, ProviderError
from lite_agent.strategies.providers.remote import CompatibleProvider
from lite_agent.strategies.providers.wire.encoding import Body

_SURELY_FITS = 1024
"""A request of fewer bytes is not looked into."""


class OllamaProvider(CompatibleProvider):
    """Raises `context_overflow` in place of an answer to a part of the prompt."""

    async def context_window(self) -> int | None:
        """The window with which the model is loaded; None while it is not."""
        running = await self._transport.fetch(self._native("ps"))
        names = self.model.lower(), f"{self.model.lower()}:latest"
        match running:
            case {"models": [*models]}:
                for loaded in models:
                    match loaded:
                        case {"name": str(name), "context_length": int(window)}:
                            if name.lower() in names:
                                return window or None
        return None

    def _native(self, endpoint: str) -> str:
        return f"{self._transport.url.rstrip('/').removesuffix('/v1')}/api/{endpoint}"

    async def _ask(self, body: Body, sink: DeltaSink) -> ModelResponse:
        response = await super()._ask(body, sink)
        if len(body.data) > _SURELY_FITS and (window := await self._window_passed(body, response)):
            raise ProviderError(
                f"Ollama cut the prompt, as the context length is {window} tokens. Raise "
                "OLLAMA_CONTEXT_LENGTH on the server, or give the agent a ContextEngine.",
                "context_overflow",
            )
        return response

    async def _window_passed(self, body: Body, response: ModelResponse) -> int | None:
        """The window, if the prompt is longer. If the server cannot tell, the reply stands."""
        window = None
        try:
            window = await self.context_window()
            if window is None or response.usage.input_tokens >= window:
                return window
            if len(body.data) > window:  # no token is shorter than a byte
                await self._transport.fetch(self._native("chat"), _uncut(json.loads(body.data)))
        except ProviderError as error:
            if error.kind == "context_overflow":
                return window
        return None


def _uncut(request: dict[str, Any]) -> dict[str, Any]:
    """A Chat Completions request in Ollama's own form."""
    return {
        "model": request["model"],
        "messages": [_message(it) for it in request["messages"]],
        "tools": request.get("tools"),
        "truncate": False,
        "stream": False,
        "options": {"num_predict": 1},
    }


def _message(message: dict[str, Any]) -> dict[str, Any]:
    content = message.get("content") or ""
    parts: list[Any] = [{"text": content}] if isinstance(content, str) else content
    images = [it["image_url"]["url"] for it in parts if "image_url" in it]
    calls = [
        {**it, "function": {**it["function"], "arguments": json.loads(it["function"]["arguments"])}}
        for it in message.get("tool_calls") or ()
    ]
    return {
        **message,
        "content": "\n".join(it["text"] for it in parts if "text" in it),
        "thinking": message.get("reasoning"),
        "images": [url.partition(",")[2] for url in images],
        "tool_calls": calls,
    }

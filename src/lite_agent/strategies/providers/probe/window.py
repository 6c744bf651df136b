"""How each server tells the window that a model is running with.

The length that a model was trained for is never taken: local servers load it with far less.
"""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any
from urllib.parse import quote

from lite_agent.core import ProviderError
from lite_agent.strategies.providers.probe.endpoint import Endpoint

_HOSTED_FIELDS = ("max_input_tokens", "context_window", "context_length", "max_context_length")


async def find_window(endpoint: Endpoint, model: str, entry: Any) -> tuple[int | None, str]:
    """The window, and where it was read. `entry` is the model's item in the list of models."""
    async with aclosing(_claims(endpoint, model, entry)) as claims:
        async for tokens, source in claims:
            if type(tokens) is int and tokens > 0:
                return tokens, source
    return None, "the server does not tell"


def items(page: Any, key: str) -> list[dict[str, Any]]:
    """The objects in one of a page's lists, whatever the page turns out to hold."""
    found = _at(page, key)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


async def _claims(endpoint: Endpoint, model: str, entry: Any) -> AsyncGenerator[tuple[Any, str]]:
    async def page(path: str, body: object = None) -> Any:
        try:
            return await endpoint.page(endpoint.url.removesuffix("/v1") + path, body)
        except ProviderError:
            return None

    yield _at(entry, "max_model_len"), "vLLM's max_model_len"
    props = await page(f"/props?model={quote(model, safe='')}")
    yield _at(props, "default_generation_settings", "n_ctx"), "llama.cpp's /props"
    yield _at(entry, "meta", "n_ctx"), "llama.cpp's list of models"

    running = await page("/api/ps")
    for item in items(running, "models"):
        if item.get("name") in (model, f"{model}:latest"):
            yield item.get("context_length"), "Ollama's /api/ps"
    is_ollama = _at(running, "models") is not None
    if is_ollama:
        parameters = _at(await page("/api/show", {"model": model}), "parameters")
        if found := re.search(r"^num_ctx\s+(\d{1,9})\s*$", str(parameters), re.MULTILINE):
            yield int(found[1]), "Ollama's num_ctx"
        return

    newer = items(await page("/api/v1/models"), "models")
    for item in newer:
        instances = items(item, "loaded_instances")
        named = [instance for instance in instances if instance.get("id") == model]
        for instance in named or (instances if item.get("key") == model else []):
            yield _at(instance, "config", "context_length"), "LM Studio's /api/v1/models"
    older = items(await page("/api/v0/models"), "data")
    for item in older:
        if item.get("id") == model:
            yield item.get("loaded_context_length"), "LM Studio's /api/v0/models"
    if not (newer or older):
        for name in _HOSTED_FIELDS:
            yield _at(entry, name), f"{name} in the list of models"


def _at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value

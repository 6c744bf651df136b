"""Model providers. Their clients and libraries are imported on first use."""

from lite_agent.strategies.providers.remote import (
    AnthropicProvider,
    OpenAIProvider,
    OpenAIResponsesProvider,
)
from lite_agent.strategies.providers.resolve import resolve_model
from lite_agent.strategies.providers.transformers import TransformersProvider

__all__ = [
    "AnthropicProvider",
    "OpenAIProvider",
    "OpenAIResponsesProvider",
    "TransformersProvider",
    "resolve_model",
]

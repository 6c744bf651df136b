"""What is known of the native structured output of models and codecs."""

from __future__ import annotations

import re

from lite_agent.codecs.json import JSONCodec
from lite_agent.codecs.prompted import PromptedCodec
from lite_agent.core import ConfigError, ModelProvider, ToolCallCodec
from lite_agent.strategies.providers.wire.model_names import claude

_WITHOUT = re.compile(
    r"(^|/)(gpt-3\.5|gpt-4($|-turbo|-32k|-\d{4})|gpt-4o-2024-05-13|o1-(mini|preview))"
    r"|^deepseek-(chat|reasoner)$"
)
_OPENAI = re.compile(r"(^|/)(gpt-\d|o\d($|-))")


def calls_tools_under_a_schema(model: ModelProvider) -> bool:
    """Whether it is known to. A server such as llama.cpp holds every reply to the schema."""
    is_known = claude(model.model) or _OPENAI.search(model.model.lower())
    return bool(is_known or getattr(model, "native_output", False))


def require_native_output(model: ModelProvider, codec: ToolCallCodec) -> None:
    """Raise `ConfigError` for what is known to lack it. The rest is left to the server."""
    found = claude(model.model)
    is_old = found and found.version < (4, 5) and found != ("opus", (4, 1))
    way_out = 'Use by="tool" or by="prompt".'
    if is_old or _WITHOUT.search(model.model.lower()) or not getattr(model, "native_output", True):
        raise ConfigError(f"{model.model!r} has no native structured output. {way_out}")
    if isinstance(codec, PromptedCodec) and not (isinstance(codec, JSONCodec) and codec.constrain):
        raise ConfigError(
            f"{type(codec).__name__} has the model write a form of its own, which native output "
            f"would forbid. {way_out}"
        )

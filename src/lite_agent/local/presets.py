"""The kinds of local server, and how a user names a model on one."""

from __future__ import annotations

import os
from dataclasses import KW_ONLY, dataclass, field

from lite_agent.local.checks import invariant_error
from lite_agent.strategies.providers.services import COMPATIBLE

STARTS = {
    "ollama": "Start it with `ollama serve`, and fetch the model with `ollama pull`.",
    "vllm": "Start it with `vllm serve MODEL --host 127.0.0.1`.",
    "lm-studio": "Start it with `lms server start`, and load the model.",
    "llama.cpp": "Start it with `llama-server --jinja --model FILE`.",
    "openai": "Start the server, and check its base URL.",
}
"""How to start each kind. `openai` is any other server of Chat Completions, and has no address."""

_NAMING = (
    'Name one as "ollama:MODEL", "vllm:MODEL", "lm-studio:MODEL" or "llama.cpp:MODEL", or as '
    '"openai:MODEL" with a loopback base URL.'
)


@dataclass(frozen=True, slots=True)
class LocalModel:
    """A model such as "ollama:qwen3:8b", with what differs from its preset.

    `window` stands in where the server does not tell its own. It may be less than that, never more.
    """

    model: str
    _: KW_ONLY
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    window: int | None = None


def kind_of(model: object) -> str:
    """What stands before the colon."""
    return model.partition(":")[0].strip().lower() if isinstance(model, str) else ""


def name_of(model: str) -> str:
    """What stands after it, which may be nothing."""
    return model.partition(":")[2].strip()


def url_of(wanted: LocalModel) -> str:
    """The URL that was given, or the preset's."""
    kind = kind_of(wanted.model)
    if not wanted.model:
        raise invariant_error("loopback", "No model is named.", _NAMING)
    if not isinstance(wanted.model, str):
        detail = f"It cannot be told where a {type(wanted.model).__name__} sends its requests."
        raise invariant_error("loopback", detail, _NAMING)
    if kind not in STARTS or (kind == "openai" and not wanted.base_url):
        raise invariant_error(
            "loopback", f"{wanted.model!r} is no model of a local server.", _NAMING
        )
    return str(wanted.base_url or COMPATIBLE[kind].url)


def key_of(wanted: LocalModel) -> str | None:
    """The key that was given, or that in the preset's variable. Never a hosted vendor's."""
    preset = COMPATIBLE.get(kind_of(wanted.model))
    key = (
        wanted.api_key or (os.environ.get(preset.key_variables[0], "") if preset else "")
    ).strip()
    if not (key.isascii() and key.isprintable()):
        raise invariant_error(
            "probe", "The server's key holds characters that no key has.", "Set it anew."
        )
    return key or None

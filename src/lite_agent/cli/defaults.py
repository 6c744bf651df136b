"""What the command uses when it is not told."""

from __future__ import annotations

import os
from importlib.util import find_spec

from lite_agent.core import ConfigError

MODELS = {
    "fast": "anthropic:claude-haiku-5-5",
    "balanced": "anthropic:claude-sonnet-5-6",
    "capable": "anthropic:claude-opus-5-6",
    "openai": "openai:gpt-6.2-sol",
}
"""The current hosted models. No other module names one."""

_HOSTED = {
    "ANTHROPIC_API_KEY": MODELS["balanced"],
    "OPENAI_API_KEY": MODELS["openai"],
    "ANTHROPIC_PROFILE": MODELS["balanced"],
}
_IN_PROCESS = "transformers:ibm-granite/granite-4.0-350m"


def setting(name: str) -> str | None:
    """The variable `LITE_AGENT_<name>`, unless it is blank."""
    return os.environ.get(f"LITE_AGENT_{name}", "").strip() or None


def default_model() -> str:
    """The hosted model whose key is set, or else the in-process one if it can run."""
    for variable, model in _HOSTED.items():
        if os.environ.get(variable):
            return model
    if find_spec("torch") and find_spec("transformers"):
        return _IN_PROCESS
    raise ConfigError(
        f"There is no model to run: pass --model PROVIDER:MODEL, set {' or '.join(_HOSTED)}, or "
        'install the `transformers` extra (in a checkout: pip install ".[transformers]").'
    )


def user_name() -> str | None:
    """Who is recorded as having decided."""
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return None

"""The roles that have a suite."""

from __future__ import annotations

from importlib import import_module

from lite_agent.core import ConfigError
from lite_agent.testing.conformance.kit.suite import Suite

# A role's module has the role's name, with `_` for `-`.
ROLES = [
    "checkpointer",
    "provider",
    "tool",
    "policy",
    "approval-handler",
    "input-handler",
    "sandbox",
    "middleware",
    "codec",
    "compactor",
    "executor",
]
_ELSEWHERE = {"executor": "lite_agent.codemode.conformance"}  # its types are above this layer


def suite_for(role: str) -> Suite:
    """Import a role's suite."""
    name = role.lower().replace("_", "-")
    if name not in ROLES:
        raise ConfigError(f"{role!r} is no role; use one of: {', '.join(ROLES)}.")
    default = f"lite_agent.testing.conformance.{name.replace('-', '_')}"
    suite: Suite = import_module(_ELSEWHERE.get(name, default)).SUITE
    return suite

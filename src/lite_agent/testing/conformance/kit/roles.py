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
    beside = f"lite_agent.testing.conformance.{name.replace('-', '_')}"
    suite: Suite = import_module(_ELSEWHERE.get(name, beside)).SUITE
    return suite


def rules_page() -> str:
    """The manual's page of every rule."""
    lines = [
        "# Conformance rules",
        "",
        "What the [conformance kit](conformance.md) checks. A rule's id never changes.",
        "`python scripts/conformance_rules.py` writes this page from the suites.",
    ]
    for suite in map(suite_for, ROLES):
        lines += ["", f"## {suite.role}", "", suite.factory, ""]
        lines += ["| Rule | What must hold | If it fails |", "| --- | --- | --- |"]
        for rule in suite.rules:
            sentence = rule.sentence + (" Needs `--durable`." if rule.durable else "")
            cells = (cell.replace("|", r"\|") for cell in (f"`{rule.id}`", sentence, rule.hint))
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"

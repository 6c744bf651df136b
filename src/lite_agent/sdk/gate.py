"""The coding agent's gate."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from lite_agent.core import Tool
from lite_agent.middleware import Permission
from lite_agent.sdk.options import Options
from lite_agent.strategies import LayeredPolicy, Policy, Rule

HARMLESS = (
    *("read_file", "glob", "grep", "load_skill", "read_spilled", "agent", "bash_output"),
    *("kill_background", "task_create", "task_update", "task_get", "task_list"),
)
"""The built-in tools that run unasked. What a subagent calls is judged in its turn."""


def gate(
    options: Options, workdir: Path, own_tools: Sequence[Tool], all_tools: Sequence[Tool]
) -> Permission | None:
    """The layer that `permission`, `rules`, `disallowed_tools` and `on_approval` ask for."""
    given, handler = options.permission, options.on_approval
    barred = _barred(options, all_tools)
    if given is False:
        return Permission(*barred) if barred else None
    if given is None:
        rules = [*_allowed_by_default(own_tools), *options.rules]
        return Permission(LayeredPolicy(workdir, rules=rules), *barred, handler=handler)
    # An operator's files hold under any policy; with this default they can only tighten it.
    files = LayeredPolicy(workdir, default="allow")
    if not isinstance(given, Permission):
        return Permission(given, files, *barred, handler=handler)
    return Permission(
        given.policy,
        files,
        *barred,
        handler=handler or given.handler,
        expires_in=given.expires_in,
        dry_run=given.dry_run,
    )


def _barred(options: Options, all_tools: Sequence[Tool]) -> list[Policy]:
    """What leaving tools out cannot do: `Bash(rm:*)`, and globs for tools that layers add."""
    policies = []
    for pattern in filter(is_pattern, options.disallowed_tools):
        policies.append(policy := Policy(deny=[pattern], default="allow"))
        # No run sees the tools that are left out, so it would take their glob for unused.
        policy.review([it for it in all_tools if fnmatchcase(it.name, pattern)])
    return policies


def is_pattern(name: str) -> bool:
    """Whether this is a glob, or a rule such as `Bash(rm:*)`, and not one tool's name."""
    return any(sign in name for sign in "*?[(")


def _allowed_by_default(own_tools: Sequence[Tool]) -> list[Rule]:
    """The harmless built-in tools, and those of the user's that declare no effects."""
    own = {it.name: it.traits.security for it in own_tools}
    allowed = [name for name in HARMLESS if name not in own]
    allowed += [name for name, it in own.items() if it is None or it.effects == "none"]
    return [Rule("allow", name, id=f"built-in:{name}") for name in allowed]

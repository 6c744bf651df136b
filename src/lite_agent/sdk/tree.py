"""Where a run stands in a tree of subagents."""

from __future__ import annotations

from typing import Any

from lite_agent.core import Context

WORKS_FOR = "works_for_session"
"""In the scratch of a background subagent: the id of the session that started it."""


def root_of(ctx: Context[Any]) -> Context[Any]:
    """The outermost run that carries this one. A background subagent is the root of its own."""
    root: Context[Any] = ctx.scratch.get("root_context", ctx)
    return root


def session_of(ctx: Context[Any]) -> str:
    """The id of the user's session, which all its subagents share, in the background too."""
    root = root_of(ctx)
    return str(root.scratch.get(WORKS_FOR, root.session_id))

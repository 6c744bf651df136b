"""Where a run stands in a tree of subagents."""

from __future__ import annotations

from typing import Any

from lite_agent.core import Context


def job_owner(ctx: Context[Any]) -> Context[Any]:
    """The run whose jobs and sandbox this one shares: the root, or a background subagent."""
    while not ctx.in_background and (parent := ctx.parent):
        ctx = parent
    return ctx

"""What the built-in capabilities are made with."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias

from lite_agent.core import Security, Tool, ToolContext
from lite_agent.core.hooks import resolved
from lite_agent.sdk.files import Files
from lite_agent.strategies.function_tool import tool

Workspace: TypeAlias = Files | str | os.PathLike[str]
ContextIds: TypeAlias = (
    Mapping[str, str]
    | Callable[[ToolContext[Any]], Mapping[str, str] | Awaitable[Mapping[str, str]]]
)

READS = Security(network="none", filesystem="workspace", effects="none")
CHANGES = Security(network="none", filesystem="workspace", effects="workspace")


def as_files(workspace: Workspace) -> Files:
    """The `Files` that was given, or one for the folder."""
    return workspace if isinstance(workspace, Files) else Files(workspace)


def rooted(function: Tool, files: Files | None, *, filters_paths: bool = False) -> Tool:
    """Tell `file_path` rules where a tool's paths start, and if it leaves out what they hide."""
    if files:
        vars(function).update(workdir=str(files.workdir), filters_paths=filters_paths)
    return function


def forwarder(function: Callable[..., Any], name: str) -> Tool:
    """A tool that only `ctx.call`s others. Gates judge those alone, so nobody is asked twice."""
    security = Security(network="none", filesystem="none", effects="none")
    return tool(function, name=name, resumable=True, internal=True, security=security)


def session_of(ctx: ToolContext[Any]) -> str:
    """The id of the session, which a subagent shares with its parent."""
    return str(ctx.scratch.get("root_context", ctx).session_id)


async def ids_of(ctx: ToolContext[Any], context: ContextIds) -> dict[str, str]:
    """The ids that the host binds to a call, such as a user's or a tenant's."""
    return dict(await resolved(context(ctx)) if callable(context) else context)

"""What the built-in capabilities are made with."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias

from lite_agent.core import Tool, ToolContext
from lite_agent.foundation.tasks import resolved
from lite_agent.sdk.files import Files
from lite_agent.sdk.files.tools import rooted
from lite_agent.sdk.reach import NOTHING
from lite_agent.strategies.function_tool import tool

Workspace: TypeAlias = Files | str | os.PathLike[str]
ContextIds: TypeAlias = (
    Mapping[str, str]
    | Callable[[ToolContext[Any]], Mapping[str, str] | Awaitable[Mapping[str, str]]]
)


def as_files(workspace: Workspace) -> Files:
    """The `Files` that was given, or one for the folder."""
    return workspace if isinstance(workspace, Files) else Files(workspace)


def in_workspace(made: Tool, files: Files | None) -> Tool:
    """Tell `file_path` rules where a tool's paths start, if it has a workspace."""
    return rooted(made, str(files.workdir)) if files else made


def forwarder(function: Callable[..., Any], name: str) -> Tool:
    """A tool that only `ctx.call`s others. Gates judge those alone, so nobody is asked twice."""
    return tool(function, name=name, resumable=True, internal=True, security=NOTHING)


async def ids_of(ctx: ToolContext[Any], context: ContextIds) -> dict[str, str]:
    """The ids that the host binds to a call, such as a user's or a tenant's."""
    return dict(await resolved(context(ctx)) if callable(context) else context)

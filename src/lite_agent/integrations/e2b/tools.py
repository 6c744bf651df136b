"""The built-in capabilities' own tools, as the gate and the model see them, run in a sandbox."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from lite_agent.codemode import Capability
from lite_agent.core import Tool, ToolContext, ToolError, ToolResult
from lite_agent.integrations.e2b.sandboxes import REPLACED, WORKDIR, Box, Sandboxes
from lite_agent.middleware.permission import hidden_paths

PROGRAM_BOX: ContextVar[Box | None] = ContextVar("e2b_program_box", default=None)
"""The sandbox of the `run_code` call that is under way."""


def moved(local: Capability, sandboxes: Sandboxes, options: Mapping[str, object]) -> Capability:
    """A capability like `local`, whose functions never run on the host."""
    address = {"capability": local.name, "options": json.dumps(options)}
    tools = {
        name: _Remote(it, sandboxes, {**address, "function": name})
        for name, it in local.functions.items()
    }
    return Capability(local.name, local.description, tools, resources=[sandboxes])


class _Remote:
    def __init__(self, local: Any, sandboxes: Sandboxes, address: Mapping[str, str]) -> None:
        self._local, self._sandboxes, self._address = local, sandboxes, address
        self.name, self.traits, self.validate = local.name, local.traits, local.validate
        self.function = local.function  # for the type of its result in the stub
        self.workdir = WORKDIR
        self.filters_paths = getattr(local, "filters_paths", False)

    @property
    def description(self) -> str:
        return str(self._local.description)

    @property
    def schema(self) -> Mapping[str, Any]:
        return dict(self._local.schema)

    async def execute(self, ctx: ToolContext[Any], arguments: Mapping[str, Any], /) -> object:
        if self.traits.internal:
            return await self._local.execute(_Forwarding(ctx, self), arguments)
        if (arguments.get("path") or "").startswith("~"):  # rules would read it as the host's home
            raise ToolError(f"Give the path from the workspace's root, {WORKDIR}, with no ~.")
        async with self._sandboxes.of(ctx) as box:
            if box.is_news and box is not PROGRAM_BOX.get():
                box.is_news = False
                raise ToolError(f"{REPLACED} The call was not made.")
            return await self._call(ctx, box, arguments)

    async def _call(
        self, ctx: ToolContext[Any], box: Box, arguments: Mapping[str, Any]
    ) -> ToolResult:
        """The rules are on the host, so a search that finds what they hide is made again."""
        owner = [ctx.session_id, ctx.agent_id]
        request = {**self._address, "arguments": dict(arguments), "owner": owner}
        if not self.filters_paths:
            return await box.server.call({**request, "hidden": []})
        is_hidden = hidden_paths(ctx)
        hidden = set(filter(is_hidden, [_absolute(arguments.get("path", "."))]))
        while True:
            result = await box.server.call({**request, "hidden": sorted(hidden)})
            found = [] if result.is_error else result.value
            paths = {_absolute(it if isinstance(it, str) else it["path"]) for it in found}
            if not (more := set(filter(is_hidden, paths))):
                return result
            if more <= hidden:
                raise ToolError("The sandbox's search does not leave out what the rules hide.")
            hidden |= more

    def like(self, local: Tool) -> _Remote:
        """The same function, as the gate is to judge it."""
        return _Remote(local, self._sandboxes, self._address)


class _Forwarding:
    """The context of a tool that only forwards, so that what it forwards to is remote too."""

    def __init__(self, ctx: ToolContext[Any], forwarder: _Remote) -> None:
        self._ctx, self._forwarder = ctx, forwarder

    async def call(self, tool: Tool, arguments: Mapping[str, Any]) -> object:
        return await self._ctx.call(self._forwarder.like(tool), arguments)


def _absolute(path: str) -> str:
    return posixpath.normpath(posixpath.join(WORKDIR, path))

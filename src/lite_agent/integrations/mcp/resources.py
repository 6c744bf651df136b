"""A server's resources: for the application, and as two tools for the model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from lite_agent.core import Content, LiteAgentError, Tool, ToolContext, ToolError
from lite_agent.core.events import Diagnostic
from lite_agent.integrations.mcp.names import tool_name
from lite_agent.integrations.mcp.remote import Remote
from lite_agent.integrations.mcp.results import content_of
from lite_agent.integrations.mcp.tool import ANYTHING
from lite_agent.integrations.mcp.unchecked import as_sent
from lite_agent.strategies.function_tool import tool

MAX_RESOURCES_SHOWN = 100


@dataclass(frozen=True, slots=True)
class MCPResource:
    """Something that a server lets you read. A template's `uri` has `{parts}` to fill in."""

    uri: str
    name: str
    description: str
    media_type: str | None
    is_template: bool


async def list_resources(remote: Remote, report: Callable[[str], None]) -> list[MCPResource]:
    """The templates, and then the fixed resources. `report` hears of what is left out."""
    templates = await remote.list_all("resourceTemplates", lambda it: it.list_resource_templates)
    fixed = await remote.list_all("resources", lambda it: it.list_resources)
    found = []
    for entry in (*templates, *fixed):
        match entry:
            case {"uriTemplate": str(uri)} | {"uri": str(uri)}:
                name, label = str(entry.get("name") or uri), entry.get("mimeType")
                about = str(entry.get("description") or entry.get("title") or "")
                media_type = label if isinstance(label, str) else None
                found.append(MCPResource(uri, name, about, media_type, "uriTemplate" in entry))
            case _:
                report(f"A resource is left out, as it has no uri: {entry!r:.200}")
    return found


async def read_resource(
    remote: Remote, uri: str, timeout: float | None, report: Callable[[str], None]
) -> list[Content]:
    """What the server has at `uri`. Only the server is asked, whatever the scheme."""
    result = await remote.ask(f"read {uri!r}", lambda it: it.read_resource(uri), timeout)
    contents = as_sent(result)["contents"]
    return content_of([{"type": "resource", "resource": it} for it in contents], report)


class ResourceTools:
    """Reading changes nothing, so both tools run again after a crash. Gates judge both."""

    def __init__(self, remote: Remote, timeout: float | None) -> None:
        self._remote, self._timeout = remote, timeout
        self.by_short_name: dict[str, Tool] = {}
        for method in (self.list_resources, self.read_resource):
            name = tool_name(remote.name, method.__name__)
            made = tool(method, name=name, idempotent=True, security=ANYTHING)
            vars(made)["aclose"] = remote.aclose
            self.by_short_name[method.__name__] = made

    async def list_resources(
        self, ctx: ToolContext[Any], containing: str = "", skip: Annotated[int, Field(ge=0)] = 0
    ) -> object:
        """List the files and other data that this server lets you read.

        Args:
            containing: Only those with this text in their URI, name or description.
            skip: How many to pass over, to see more.
        """
        try:
            resources = await list_resources(self._remote, self._reporter(ctx))
        except LiteAgentError as error:
            raise ToolError(str(error)) from error
        text = containing.casefold()
        found = [
            it for it in resources if text in f"{it.uri} {it.name} {it.description}".casefold()
        ]
        shown = found[skip : skip + MAX_RESOURCES_SHOWN]
        return {"resources": shown, "more": len(found[skip + len(shown) :])}

    async def read_resource(self, ctx: ToolContext[Any], uri: str) -> object:
        """Read one of this server's resources.

        Args:
            uri: From the list or from a link. In a template, fill in each `{part}`.
        """
        try:
            parts = await read_resource(self._remote, uri, self._timeout, self._reporter(ctx))
        except LiteAgentError as error:
            raise ToolError(str(error)) from error
        return parts or "The resource is empty."

    def _reporter(self, ctx: ToolContext[Any]) -> Callable[[str], None]:
        begin = f"The result of {ctx.tool.name} is odd."
        return lambda fault: ctx.publish(Diagnostic("mcp_odd_result", f"{begin} {fault}"))

"""`MCPTools`: the layer that offers a server's tools to the model."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Mapping, Sequence
from math import inf
from typing import TYPE_CHECKING, Any, Self

import httpx2
from mcp import StdioServerParameters

from lite_agent.core import (
    ConfigError,
    Context,
    LiteAgentError,
    Tool,
)
from lite_agent.core.events import Diagnostic
from lite_agent.integrations.mcp.connection import Endpoint
from lite_agent.integrations.mcp.decoding import stdio_encoding
from lite_agent.integrations.mcp.names import tool_prefix
from lite_agent.integrations.mcp.remote import Remote
from lite_agent.integrations.mcp.tool import RemoteTool

if TYPE_CHECKING:
    from lite_agent.codemode import Capability

_logger = logging.getLogger("lite_agent")

_GIVEN_UP = object()


class MCPTools:
    """Middleware that adds an MCP server's tools to each turn, named `<prefix>__<tool>`.

    `prefix` is `name`, respelled if vendors would refuse it.

    `server` is a URL, which takes `headers` and `auth`; or a command as a list, which takes `cwd`
    and `env`. Of this process's environment, a command gets only what locates the user and
    programs. `timeout` is the seconds for a call; `connect_timeout`, for connecting or listing.
    """

    def __init__(
        self,
        name: str,
        server: str | Sequence[str | os.PathLike[str]],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        auth: httpx2.Auth | None = None,
        timeout: float | None = 300,
        connect_timeout: float = 60,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(f"An MCP server needs a name, to begin its tools'; not {name!r}.")
        for seconds in (1 if timeout is None else timeout, connect_timeout):
            if not isinstance(seconds, int | float) or not 0 < seconds < inf:
                raise ConfigError(f"A timeout is a number of seconds above 0, not {seconds!r}.")
        target: Endpoint | StdioServerParameters
        if isinstance(server, str):
            target = _endpoint(server, _strings("headers", headers), auth)
            if env or cwd:
                raise ConfigError("env= and cwd= are for a command. A URL takes headers= or auth=.")
        else:
            target = _command(server, _strings("env", env), cwd)
            if headers or auth:
                raise ConfigError("headers= and auth= are for a URL. A command takes env=.")
        self.name, self.prefix = name, tool_prefix(name)
        self._remote, self._timeout = Remote(name, target, connect_timeout), timeout
        self._tools: dict[str, RemoteTool] | None = None
        self._oddities: list[str] = []

    async def tools(self) -> list[Tool]:
        """The server's tools as they are now, for `tools=`. Closing one closes the connection."""
        tools = await self._list()
        self._log_oddities()
        return list(tools)

    async def capability(self) -> Capability:
        """The server's tools as they are now, for `CodeMode`: `await <name>.<tool>(...)`."""
        from lite_agent.codemode import Capability, identifier

        functions: dict[str, Tool] = {}
        definitions = [it.listed for it in await self._list()]
        self._log_oddities()
        # A name that code can spell as it is has the first claim to that spelling.
        for listed in sorted(definitions, key=lambda it: identifier(it.name) != it.name):
            short = re.sub("^__+", "_", identifier(listed.name)) or "tool"
            while short in functions:
                short += "_" if short.strip("_") else "tool"
            functions[short] = RemoteTool(self._remote, listed, self._timeout, for_code=True)
        return Capability(identifier(self.prefix), "The tools of an MCP server.", functions)

    async def get_tools(self, ctx: Context[Any], /) -> list[Tool]:
        """The server's tools, for a turn. One that the turn already has keeps its name."""
        if ctx.scratch.setdefault((MCPTools, self.name), self) is not self:
            raise ConfigError(f"Two MCP servers are named {self.name!r}. Rename one.")
        await self._refresh(ctx)
        tools, taken = self._tools or {}, {it.name for it in ctx.tools}
        if clashes := ", ".join(sorted(taken & tools.keys())):
            message = f"Left out of the MCP server {self.name!r}, as the names are taken: {clashes}"
            ctx.publish(Diagnostic("mcp_name_taken", message))
        return [tool for name, tool in tools.items() if name not in taken]

    async def _refresh(self, ctx: Context[Any]) -> None:
        """List the tools once a run, and whenever they may have changed."""
        seen = ctx.scratch.get(self)
        if seen is _GIVEN_UP or seen == (revision := self._remote.revision()):
            return
        try:
            await self._list()
            ctx.scratch[self] = revision
            for oddity in self._oddities:
                if (self, oddity) not in ctx.scratch:
                    ctx.scratch[self, oddity] = True
                    ctx.publish(Diagnostic("mcp_odd_tool", oddity))
        except LiteAgentError as error:
            if self._tools is None:
                raise
            ctx.scratch[self] = _GIVEN_UP
            ctx.publish(Diagnostic("mcp_unreachable", f"{error} Its last list is used."))

    async def _list(self) -> list[RemoteTool]:
        """In the order of their names, and unchanged ones as the same objects, for the caches."""
        tools: dict[str, RemoteTool] = {}
        listing = await self._remote.list_tools()
        self._oddities = [f"The MCP server {self.name!r}: {it}" for it in listing.oddities]
        for listed in listing.tools:
            tool = RemoteTool(self._remote, listed, self._timeout)
            known = (self._tools or {}).get(tool.name)
            tools.setdefault(tool.name, known if known and known.listed == listed else tool)
        self._tools = tools
        return list(tools.values())

    def _log_oddities(self) -> None:
        """Outside a run there is nobody to hear a diagnostic."""
        for oddity in self._oddities:
            _logger.warning("%s", oddity)

    async def aclose(self) -> None:
        """Disconnect, and end the server's process. The next use connects again."""
        await self._remote.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<MCPTools {self.name!r}>"


def _strings(what: str, given: Mapping[str, str] | None) -> dict[str, str]:
    """The errors name no value, since values are often secrets."""
    if not isinstance(given, Mapping | None):
        raise ConfigError(f"{what}= takes a dict of names and values.")
    for key, value in (given or {}).items():
        if not isinstance(value, str):
            raise ConfigError(f"{what}[{key!r}] must be a string, not {type(value).__name__}.")
    return dict(given or {})


def _endpoint(url: str, headers: dict[str, str], auth: httpx2.Auth | None) -> Endpoint:
    if not re.match(r"https?://[^/\s]", url.strip(), re.IGNORECASE):
        raise ConfigError(
            "An MCP server is an http:// or https:// URL, or a command as a list, such as "
            '["uvx", "mcp-server-time"].'
        )
    headers = {key: value.strip() for key, value in headers.items()}
    for key, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise ConfigError(f"headers[{key!r}] holds a line break or a character beyond ASCII.")
    return Endpoint(url.strip(), headers, auth)


def _command(
    words: Sequence[str | os.PathLike[str]], env: dict[str, str], cwd: str | os.PathLike[str] | None
) -> StdioServerParameters:
    is_list = isinstance(words, Sequence) and len(words) > 0
    if not is_list or not all(isinstance(it, str | os.PathLike) for it in words):
        raise ConfigError("An MCP server's command is a list of strings, with the program first.")
    program, *arguments = (os.fspath(it) for it in words)
    folder = None if cwd is None else os.fspath(cwd)
    return StdioServerParameters(
        command=program, args=arguments, env=env, cwd=folder, encoding=stdio_encoding()
    )

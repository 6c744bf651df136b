"""A server, across its connections: listing its tools, and calling them at most once."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
from anyio.lowlevel import EventLoopToken, current_token
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from lite_agent.core import LiteAgentError, ToolError
from lite_agent.core.resources import close_all
from lite_agent.integrations.mcp.connection import Connection, Endpoint, UnreachableError
from lite_agent.strategies.threads import run_in_thread

MAX_PAGES = 1000


class Remote:
    """Connects on use, and again after a failure. Each event loop has its own connection."""

    def __init__(self, name: str, target: StdioServerParameters | Endpoint, timeout: float) -> None:
        self.name = name
        self._target, self._timeout = target, timeout
        self._connections: dict[Connection, EventLoopToken] = {}

    def _current(self) -> Connection | None:
        loop = current_token()
        held = self._connections.copy().items()
        return next((it for it, its_loop in held if it.usable and its_loop == loop), None)

    def _connection(self) -> Connection:
        if (connection := self._current()) is None:
            for ended in [it for it in self._connections.copy() if it.ended]:
                self._connections.pop(ended, None)
            connection = Connection(self.name, self._target, self._timeout)
            self._connections[connection] = current_token()
        return connection

    def revision(self) -> tuple[Connection, int]:
        """Differs from the last one if the list of tools may have changed."""
        connection = self._connection()
        return connection, connection.changes

    async def list_tools(self) -> list[types.Tool]:
        """Every page, or `LiteAgentError`."""
        for is_last_try in (False, True):
            connection = self._connection()
            try:
                async with connection.request() as client:
                    with anyio.fail_after(self._timeout):
                        return await _all_pages(client)
            except UnreachableError:
                raise
            except TimeoutError:
                why = f"it did not answer within {self._timeout:g} s"
            except Exception as error:
                why = str(error).rstrip(".") or type(error).__name__
            if connection.usable or is_last_try:
                break
        raise LiteAgentError(f"The MCP server {self.name!r} did not list its tools: {why}.")

    async def call(
        self, tool: str, arguments: Mapping[str, Any], on_progress: ProgressFnT
    ) -> types.CallToolResult:
        """Call a tool, or raise a `ToolError` that says whether it can have run."""
        server = f"The MCP server {self.name!r}"
        try:
            # A server that has forgotten the session turns the request away unread.
            with suppress(SessionNotFoundError):
                return await self._send(tool, arguments, on_progress)
            return await self._send(tool, arguments, on_progress)
        except UnreachableError as error:
            raise ToolError(f"{error} The call did not run.") from error
        except ConnectionClosedError as error:
            raise ToolError(
                f"{server} was lost during the call, so its outcome is unknown. "
                "Check before you repeat it."
            ) from error
        except MCPError as error:
            said = f"{server} answered with error {error.code}: {error.message.rstrip('.')}."
            refused = error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
            raise ToolError(said if refused else f"{said} The outcome is unknown.") from error
        except (ValueError, RuntimeError) as error:
            raise ToolError(
                f"{server} gave no result that can be read, so the outcome is unknown: "
                f"{str(error)[:500]}"
            ) from error

    async def _send(
        self, tool: str, arguments: Mapping[str, Any], on_progress: ProgressFnT
    ) -> types.CallToolResult:
        connection = self._connection()
        async with connection.request() as client:
            try:
                return await client.call_tool(tool, dict(arguments), progress_callback=on_progress)
            finally:
                # Word of a change can come later than the result, or only to subscribers.
                offer = client.server_capabilities.tools if connection.usable else None
                connection.changes += bool(offer and offer.list_changed)

    async def aclose(self) -> None:
        """End the connections, each on its own loop."""
        here, held = current_token(), self._connections.copy()
        await close_all(it for it, loop in held.items() if loop == here)
        for connection, loop in held.items():
            # An asyncio loop that was stopped but never closed would keep us waiting for ever.
            if not connection.ended and getattr(loop.native_token, "is_running", lambda: True)():
                close = partial(anyio.from_thread.run, connection.aclose, token=loop)
                with anyio.CancelScope(shield=True), suppress(anyio.RunFinishedError):
                    await run_in_thread(close, abandon=False)
            self._connections.pop(connection, None)


async def _all_pages(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursors: list[str | None] = [None]
    while len(cursors) <= MAX_PAGES:
        try:
            page = await client.list_tools(cursor=cursors[-1])
        except MCPError as error:
            if error.code == types.METHOD_NOT_FOUND and client.server_capabilities.tools is None:
                return []
            raise
        tools += page.tools
        if not page.next_cursor:
            return tools
        if page.next_cursor in cursors:
            raise ValueError("its pages go round in a circle")
        cursors.append(page.next_cursor)
    raise ValueError(f"it has more than {MAX_PAGES:,} pages")

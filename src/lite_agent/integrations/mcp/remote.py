"""A server, across its connections: asking it for what it has, and calling a tool at most once."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import anyio
from anyio.lowlevel import EventLoopToken, current_token
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from lite_agent.core import LiteAgentError, ToolError
from lite_agent.foundation.tasks import close_all
from lite_agent.integrations.mcp.connection import Connection, Endpoint, UnreachableError
from lite_agent.integrations.mcp.listing import Listing, all_pages, fetch_listing
from lite_agent.integrations.mcp.unchecked import as_sent
from lite_agent.strategies.threads import run_in_thread

T = TypeVar("T")


class Remote:
    """Connects on use, and again after a failure. Each event loop has its own connection."""

    def __init__(self, name: str, target: StdioServerParameters | Endpoint, timeout: float) -> None:
        self.name = name
        self._target, self._timeout = target, timeout
        self._connections: dict[Connection, EventLoopToken] = {}
        self._listing: Listing | None = None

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

    async def list_tools(self) -> Listing:
        """Every page, or `LiteAgentError`."""
        fetch = partial(fetch_listing, last=self._listing)
        self._listing = listing = await self.ask("list its tools", fetch, self._timeout)
        return listing

    async def list_all(
        self, key: str, method: Callable[[Client], Callable[..., Awaitable[Any]]]
    ) -> list[Any]:
        """The entries under `key` on every page, as they were sent."""
        pages = await self.ask(
            f"list its {key}", lambda it: all_pages(method(it), is_optional=True), self._timeout
        )
        return [it for page in pages for it in as_sent(page)[key]]

    async def ask(
        self, what: str, request: Callable[[Client], Awaitable[T]], timeout: float | None
    ) -> T:
        """Make a request that has no effect, or raise `LiteAgentError`.

        If the connection fails, it is made once more on a new one.
        """
        for is_last_try in (False, True):
            connection = self._connection()
            try:
                async with connection.request() as client:
                    with anyio.fail_after(timeout):
                        return await request(client)
            except UnreachableError:
                raise
            except TimeoutError:
                why = f"it did not answer within {timeout:g} s"
            except Exception as error:
                why = str(error).rstrip(".") or type(error).__name__
            if connection.usable or is_last_try:
                break
        raise LiteAgentError(f"The MCP server {self.name!r} did not {what}: {why}.")

    async def call(
        self, tool: str, arguments: Mapping[str, Any], on_progress: ProgressFnT
    ) -> dict[str, Any]:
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
            if error.code == types.PARSE_ERROR:
                said = f"{server} exchanged a message that cannot be read: {error.message[:500]}."
            if error.data is not None:
                said += f" Details: {json.dumps(error.data, ensure_ascii=False)}."
            refused = error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
            raise ToolError(said if refused else f"{said} The outcome is unknown.") from error
        except (ValueError, RuntimeError) as error:
            raise ToolError(
                f"{server} gave no result that can be read, so the outcome is unknown: "
                f"{str(error)[:500]}"
            ) from error

    async def _send(
        self, tool: str, arguments: Mapping[str, Any], on_progress: ProgressFnT
    ) -> dict[str, Any]:
        connection = self._connection()
        async with connection.request() as client:
            try:
                return as_sent(
                    await client.call_tool(tool, dict(arguments), progress_callback=on_progress)
                )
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

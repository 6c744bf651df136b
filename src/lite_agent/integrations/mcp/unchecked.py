"""Carries lists and results past the library's check, which refuses the whole for one odd part."""

from __future__ import annotations

from typing import Any

from mcp import types
from mcp.client import MCPMessage, SendNext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

_KEY = "lite-agent/as-sent"
# The list that each method's result holds.
_LISTS = {
    "tools/list": "tools",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
    "resources/read": "contents",
    "prompts/list": "prompts",
    "prompts/get": "messages",
}


async def keep_as_sent(message: MCPMessage, call_next: SendNext) -> dict[str, Any]:
    """The library's middleware. It gives the library a valid result, with the real one inside."""
    result = await call_next(message)
    wrapper = {"resultType": "complete", "_meta": {_KEY: result}}
    if message.method == "tools/call" and result.get("resultType") != "input_required":
        return {**wrapper, "content": []}
    key = _LISTS.get(message.method)
    if key is None or not isinstance(entries := result.get(key), list):
        return result
    outlines = []
    if key == "tools":
        is_modern = message.context.protocol_version in MODERN_PROTOCOL_VERSIONS
        named = [it for it in entries if isinstance(it, dict) and isinstance(it.get("name"), str)]
        outlines = [_outline(it, is_modern) for it in named]
    cursor = result.get("nextCursor")
    return {
        **wrapper,
        key: outlines,
        "nextCursor": None if cursor is None else str(cursor),
        "cacheScope": "private",
        "ttlMs": 0,
    }


def as_sent(result: types.Result) -> dict[str, Any]:
    """The result as the server sent it."""
    sent: dict[str, Any] = (result.meta or {})[_KEY]
    return sent


def _outline(tool: dict[str, Any], is_modern: bool) -> dict[str, Any]:
    """From 2026 on, the library reads in a schema which arguments also go into HTTP headers."""
    schema = tool.get("inputSchema")
    kept = schema if is_modern and isinstance(schema, dict) else {}
    return {"name": tool["name"], "inputSchema": {**kept, "$schema": "", "type": "object"}}

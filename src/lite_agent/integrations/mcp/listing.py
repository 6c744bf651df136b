"""A server's list of tools, read one tool at a time, so that an odd one spoils no other."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from mcp import Client, MCPError, types

from lite_agent.core import jsonable
from lite_agent.integrations.mcp.schemas import Schema, mended
from lite_agent.integrations.mcp.unchecked import as_sent
from lite_agent.strategies.schema_root import as_one_object

MAX_PAGES = 1000


@dataclass(frozen=True, slots=True)
class Definition:
    """A tool. Arguments are checked against `input_schema`, and the model sees `offered_schema`."""

    name: str
    description: str
    input_schema: Schema
    offered_schema: Schema
    output_schema: Schema | None


@dataclass(frozen=True, slots=True)
class Listing:
    """What a server sent, the usable tools in the order of their names, and what was odd."""

    entries: list[Any]
    tools: list[Definition]
    oddities: list[str]


async def fetch_listing(client: Client, last: Listing | None) -> Listing:
    """Read every page. If nothing has changed, the answer is `last` itself."""
    pages = await all_pages(client.list_tools, is_optional=client.server_capabilities.tools is None)
    entries = [it for page in pages for it in as_sent(page)["tools"]]
    accepted = {it.name for page in pages for it in page.tools}  # those that the library will call
    if last and last.entries == entries:
        return last
    tools: dict[str, Definition] = {}
    oddities = []
    for number, entry in enumerate(entries, 1):
        match entry:
            case {"execution": {"taskSupport": "required"}}:
                pass  # it would refuse every plain call
            case {"name": str(name)} if name in tools:
                oddities.append(f"A second tool named {name!r} is left out.")
            case {"name": str(name)} if name not in accepted:
                oddities.append(f"The tool {name!r} is left out: its x-mcp-header is not valid.")
            case {"name": str(name)} if name:
                faults: list[str] = []
                try:
                    tools[name] = _definition(jsonable(entry), faults)
                except (ValueError, RecursionError) as error:
                    oddities.append(f"The tool {name!r} is left out: {error}.")
                if faults and name in tools:
                    places = ", ".join(dict.fromkeys(faults))[:500]
                    oddities.append(f"The tool {name!r} is offered, but is not valid at {places}.")
            case _:
                oddities.append(f"Tool {number} is left out, as it has no name: {entry!r:.200}")
    return Listing(entries, [tools[name] for name in sorted(tools)], oddities)


def _definition(entry: dict[str, Any], faults: list[str]) -> Definition:
    key = next((it for it in ("inputSchema", "input_schema", "parameters") if entry.get(it)), "")
    given = entry[key] if key else {}
    if not isinstance(given, dict):
        raise ValueError("its inputSchema is not an object")
    places: list[str] = []
    schema = mended(given, places)
    if "object" not in schema.get("type", "object"):
        raise ValueError(f"its inputSchema has the type {schema['type']!r}, not 'object'")
    if key != "inputSchema":
        faults.append("inputSchema")
    elif given.get("type") != "object":
        places.insert(0, "/type")
    faults += [f"inputSchema{it}" for it in places]
    output = entry.get("outputSchema")
    if not isinstance(output, dict | None):
        faults.append("outputSchema")
    return Definition(
        entry["name"],
        str(entry.get("description") or entry.get("title") or ""),
        schema,
        as_one_object(schema),
        mended(output, []) if isinstance(output, dict) else None,
    )


async def all_pages(fetch: Callable[..., Awaitable[Any]], *, is_optional: bool) -> list[Any]:
    """Every page of a list. A server that does not know an optional list has none."""
    pages: list[Any] = []
    cursors: list[str | None] = [None]
    while len(cursors) <= MAX_PAGES:
        try:
            pages.append(page := await fetch(cursor=cursors[-1]))
        except MCPError as error:
            if error.code == types.METHOD_NOT_FOUND and is_optional:
                return []
            raise
        if not page.next_cursor:
            return pages
        if page.next_cursor in cursors:
            raise ValueError("its pages go round in a circle")
        cursors.append(page.next_cursor)
    raise ValueError(f"it has more than {MAX_PAGES:,} pages")

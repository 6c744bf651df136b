"""Telling a tool from anything else, and indexing tools by their names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from operator import is_

from lite_agent.core.errors import ConfigError
from lite_agent.core.protocols import Tool

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_MEMBERS = ("name", "description", "traits", "execute")  # not `schema`, which is built on use


def is_tool(value: object) -> bool:
    """Whether a value has what a `Tool` has."""
    return not isinstance(value, type) and all(hasattr(value, name) for name in _MEMBERS)


def index_tools(
    tools: Iterable[Tool], earlier: Mapping[str, Tool] | None = None
) -> dict[str, Tool]:
    """Index tools after `earlier` ones, or raise `ConfigError` for what a vendor would refuse."""
    index = dict(earlier or {})
    for tool in tools:
        if not is_tool(tool):
            raise ConfigError(
                f"{tool!r} is no tool. Wrap a function in `tool(...)`, or give the object "
                "name, description, schema, traits and execute."
            )
        if not isinstance(tool.name, str) or not _NAME.fullmatch(tool.name):
            raise ConfigError(
                f"{tool.name!r} cannot name a tool: vendors take 1 to 64 of A-Z, a-z, 0-9, _ "
                "and -. Choose another with `tool(function, name=...)`."
            )
        if tool.name in index:
            raise ConfigError(
                f"Two tools are named {tool.name!r}. Rename one with `tool(function, name=...)`."
            )
        index[tool.name] = tool
    return index


class CachedIndex:
    """`index_tools` for tools that seldom change. While they do not, it gives the same mapping."""

    def __init__(self) -> None:
        self._tools: tuple[Tool, ...] = ()
        self._earlier: Mapping[str, Tool] | None = None
        self._index: dict[str, Tool] = {}

    def __call__(
        self, tools: Iterable[Tool], earlier: Mapping[str, Tool] | None = None
    ) -> Mapping[str, Tool]:
        """Index the tools, unless they are the last call's."""
        tools = tuple(tools)
        is_same = len(tools) == len(self._tools) and all(map(is_, tools, self._tools))
        if not is_same or earlier is not self._earlier:
            self._index = index_tools(tools, earlier)
            self._tools, self._earlier = tools, earlier
        return self._index

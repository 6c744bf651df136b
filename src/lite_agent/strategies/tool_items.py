"""The items of a list of tools, as an agent and a toolset both take them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lite_agent.core import ConfigError, is_tool
from lite_agent.foundation.abilities import offers
from lite_agent.strategies.function_tool import from_function


def is_toolset(item: object) -> bool:
    """Whether an item gives tools, as opposed to being one."""
    return offers(item, "get_tools") and not isinstance(item, type) and not is_tool(item)


def as_tool(item: Any, namespace: Mapping[str, Any]) -> Any:
    """A function as a tool. Anything else is returned as it is, for `index_tools` to judge."""
    tool = item if is_tool(item) or not callable(item) else from_function(item, {}, namespace)
    if is_tool(tool) and not isinstance(tool.schema, Mapping):  # a bad signature fails here
        raise ConfigError(f"The schema of {tool.name!r} is no JSON object.")
    return tool

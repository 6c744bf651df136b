"""Names that vendors take. None depends on other servers or tools, so rules and approvals hold."""

from __future__ import annotations

import re
from hashlib import sha256

_MAX_PREFIX = 32
_MAX_NAME = 64
# With no `__` inside and no `_` at its end, a prefix is never confused with another's tool.
_PREFIX = re.compile(r"[A-Za-z][A-Za-z0-9]*([_-][A-Za-z0-9]+)*")


def tool_prefix(server: str) -> str:
    """What stands for a server in the names of its tools."""
    if len(server) <= _MAX_PREFIX and _PREFIX.fullmatch(server):
        return server
    words = re.findall("[A-Za-z0-9]+", server)
    if not words or words[0][0].isdigit():  # Gemini wants a letter first
        words.insert(0, "mcp")
    stem = "_".join(words)[: _MAX_PREFIX - 9].rstrip("_")
    return f"{stem}_{_digest(server)}"


def tool_name(server: str, tool: str) -> str:
    """The name under which the model and the rules know a server's tool."""
    name = f"{tool_prefix(server)}__{tool}"
    spelled = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if spelled == name and len(name) <= _MAX_NAME:
        return name
    return f"{spelled[: _MAX_NAME - 9]}_{_digest(tool)}"


def _digest(name: str) -> str:
    return sha256(name.encode(errors="replace")).hexdigest()[:8]

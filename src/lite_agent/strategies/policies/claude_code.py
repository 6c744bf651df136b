"""Rules as people write them for Claude Code: `Bash(rm:*)`, `Read(./.env)`, `mcp__shop__pay`."""

from __future__ import annotations

import re
from typing import Any

from lite_agent.core import ConfigError
from lite_agent.strategies.policies.parts import Effect

_READERS = ("read_file", "glob", "grep")
_WRITERS = ("write_file", "edit_file")
_CHANGERS = (*_WRITERS, "delete_file")
_OUR_NAMES = {
    "Read": ("read_file", "grep"),
    "Write": ("write_file",),
    "Edit": _CHANGERS,
    "MultiEdit": ("edit_file",),
    "Task": ("agent",),
}
_SPECIFIED = re.compile(r"([\w-]+) *\((.*)\)", re.DOTALL)


def has_specifier(name: str) -> bool:
    """Whether this names some calls of a tool, as `Bash(rm:*)` does, and not the whole tool."""
    return "(" in name


def guarded_by(name: str) -> tuple[str, ...]:
    """The globs that a guard on this name holds for: itself, and the same tools by our names."""
    if name.startswith("mcp__"):
        ours = name.removeprefix("mcp__")
        return name, ours if "__" in ours else f"{ours}__*"
    return name, *_OUR_NAMES.get(name, ())


def translated(text: str, effect: Effect) -> tuple[tuple[str, ...], dict[str, Any] | None]:
    """The `tool` and `when` that `Tool(specifier)` stands for, or `ConfigError`."""
    if not (found := _SPECIFIED.fullmatch(text)):
        raise ConfigError(f"tool: {text!r} is not one rule, such as 'Bash(rm:*)'.")
    name, specifier = found[1], found[2].strip()
    kind = name.lower()
    if kind == "bash" and specifier:
        return ("bash",), None if specifier == "*" else {"command": {"bash_command": specifier}}
    if kind == "read" and specifier:
        return _READERS if effect == "allow" else ("*",), _path(name, specifier)
    if kind in ("edit", "write", "multiedit") and specifier:
        return _WRITERS if effect == "allow" else _CHANGERS, _path(name, specifier)
    raise ConfigError(
        f"tool: {text!r} cannot be read: only Bash, Read, Edit and Write take a pattern in "
        f"brackets. Name the tool as {name!r}, and test an argument with `when`, such as "
        '{"url": {"glob": "https://example.com/*"}} or {"path": {"file_path": "secret/**"}}.'
    )


def _path(name: str, specifier: str) -> dict[str, Any]:
    if specifier.startswith("//"):
        specifier = specifier[1:]
    elif specifier.startswith("/"):
        raise ConfigError(
            f"tool: {name}({specifier}) can mean two places. Write {name}(.{specifier}) for the "
            f"project's, or {name}(/{specifier}) for the absolute path."
        )
    return {"*": {"file_path": specifier}}

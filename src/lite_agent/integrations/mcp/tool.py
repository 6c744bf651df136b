"""A server's tool as a `Tool`. Its traits come from the user, and never from the server's hints."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from typing import Any

from jsonschema import exceptions, validators  # type: ignore[import-untyped]
from mcp import types
from referencing import Registry

from lite_agent.core import Security, ToolContext, ToolError, ToolResult, Traits, jsonable
from lite_agent.integrations.mcp.remote import Remote
from lite_agent.integrations.mcp.results import converted

_ANYTHING = Security(network="any", filesystem="any", effects="external")
_BRANCHES = ("anyOf", "oneOf", "allOf")
_MAX_NAME = 64


class RemoteTool:
    """`for_code` makes its value the structured content."""

    def __init__(
        self, remote: Remote, listed: types.Tool, timeout: float | None, *, for_code: bool = False
    ) -> None:
        self.name = tool_name(remote.name, listed.name)
        self.description = listed.description or listed.title or ""
        self.schema = _offered(listed.input_schema)
        self.output_schema = listed.output_schema
        self.traits = Traits(timeout=timeout, security=_ANYTHING)
        self.listed = listed
        self._remote, self._for_code = remote, for_code

    @cached_property
    def _validator(self) -> Any:
        schema = self.listed.input_schema
        dialect = validators.validator_for(schema, validators.Draft202012Validator)
        # Patterns are JavaScript's, so they are left to the server. No `$ref` is fetched.
        lenient = validators.extend(dialect, {"pattern": lambda *_: None})
        return lenient({k: it for k, it in schema.items() if k != "$schema"}, registry=Registry())

    def _fault(self, arguments: Mapping[str, Any]) -> Any:
        try:
            return exceptions.best_match(self._validator.iter_errors(arguments))
        except Exception:  # the schema is at fault, and the server will judge
            return None

    def validate(self, arguments: Mapping[str, Any], /) -> Mapping[str, Any]:
        """Check against the schema. Text that does not fit is read as JSON; null, as left out."""
        values, reread = dict(arguments), set()
        while fault := self._fault(values):
            key = next(iter(fault.absolute_path), None)
            if isinstance(key, str) and arguments.get(key, "") is None and key in values:
                del values[key]
                continue
            given = values.get(key) if isinstance(key, str) and key not in reread else None
            with suppress(ValueError, RecursionError):
                if isinstance(key, str) and isinstance(given, str):
                    values[key] = jsonable(json.loads(given))
                    reread.add(key)
                    continue
            place = ".".join(map(str, fault.absolute_path)) or "arguments"
            raise ToolError(f"Invalid arguments for {self.name}. {place}: {fault.message[:500]}")
        try:
            json.dumps(values, ensure_ascii=False).encode()
        except UnicodeEncodeError:  # it would end the connection
            raise ToolError("The arguments hold half of a surrogate pair.") from None
        return values

    async def execute(self, ctx: ToolContext[Any], arguments: Mapping[str, Any], /) -> ToolResult:
        """Call the server."""

        async def report(progress: float, total: float | None, message: str | None) -> None:
            fraction = min(max(progress / total, 0), 1) if total else None
            count = f"{progress:g} of {total:g}" if total else f"{progress:g}"
            ctx.progress(message or count, fraction)

        result = await self._remote.call(self.listed.name, arguments, report)
        return converted(ctx.tool_call, result, for_code=self._for_code)

    async def aclose(self) -> None:
        """Close the connection, which all the server's tools share."""
        await self._remote.aclose()


def tool_name(server: str, tool: str) -> str:
    """A name that vendors take. It depends on no other tool, so rules and approvals stay put."""
    name = f"{server}__{tool}"
    spelled = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if spelled == name and len(name) <= _MAX_NAME:
        return name
    mark = sha256(tool.encode(errors="replace")).hexdigest()[:8]
    return f"{spelled[: _MAX_NAME - 9]}_{mark}"


def _offered(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    """Vendors want `properties` at the top of a schema, and refuse alternatives there."""
    properties = dict(schema.get("properties") or {})
    for branches in (schema.get(it) for it in _BRANCHES):
        for branch in branches if isinstance(branches, list) else ():
            if isinstance(branch, dict) and isinstance(more := branch.get("properties"), dict):
                properties |= {key: it for key, it in more.items() if key not in properties}
    kept = {key: it for key, it in schema.items() if key not in (*_BRANCHES, "not", "$schema")}
    return {**kept, "type": "object", "properties": properties}

"""`read_spilled`: the tool that pages a spilled text back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from lite_agent.core import Context, ToolContext, ToolError, Traits, TurnRequest
from lite_agent.strategies.compactors.results import (
    HAS_SPILLS,
    READ_SPILLED,
    names_a_spill,
    note_spill,
)
from lite_agent.strategies.compactors.spills import LogSpillStore, SpillStore
from lite_agent.strategies.compactors.tokens import start_of

_PAGE_TOKENS = 4000
_SCHEMA = {
    "type": "object",
    "properties": {
        "ref": {"type": "string"},
        "offset": {"type": "integer", "description": "The first character, counted from 0."},
        "limit": {"type": "integer", "description": "At most this many characters."},
    },
    "required": ["ref"],
}


def with_reader_if_needed(
    ctx: Context[Any], request: TurnRequest, reader: ReadSpilled
) -> TurnRequest:
    """A request that offers the tool if the session has had a spill, and else does not."""
    # A `history=` can bring the references of another session, which only such a store still has.
    if not isinstance(reader.store, LogSpillStore) and names_a_spill(ctx.messages):
        note_spill(ctx)
    if not ctx.entries(HAS_SPILLS):
        return replace(request, tools=tuple(it for it in request.tools if it is not reader))
    if any(it.name == READ_SPILLED for it in request.tools):
        return request
    return replace(request, tools=(*request.tools, reader))


@dataclass(frozen=True, slots=True)
class ReadSpilled:
    """Gives a tenth of the `window` at a time. It reads only what the session's own calls gave."""

    store: SpillStore
    window: Callable[[Context[Any]], int | None]
    name = READ_SPILLED
    description = "Read a page of a text that was left out of this conversation."
    traits = Traits(idempotent=True, internal=True)

    @property
    def schema(self) -> Mapping[str, Any]:
        """A reference, and where to read."""
        return _SCHEMA

    async def execute(self, ctx: ToolContext[Any], arguments: Mapping[str, Any], /) -> object:
        """The page, and how to get the next."""
        ref = str(arguments.get("ref", "")).strip()
        offset, limit = _number(arguments, "offset"), _number(arguments, "limit")
        text = await self.store.get(ctx, ref)
        if text is None:
            raise ToolError(f"No text is stored as {ref[:100]!r}.")
        if offset >= len(text):
            raise ToolError(f"The text has only {len(text)} characters.")
        window = self.window(ctx)
        tokens = _PAGE_TOKENS if window is None else max(min(window // 10, _PAGE_TOKENS), 10)
        page = start_of(text[offset : offset + (limit or tokens * 4)], tokens)
        end = offset + len(page)
        more = f"Go on with offset={end}." if end < len(text) else "That is the end."
        return f"{page}\n[Characters {offset} to {end} of {len(text)}. {more}]"


def _number(arguments: Mapping[str, Any], name: str) -> int:
    given = str(arguments.get(name) or 0).strip().removesuffix(".0")
    if not given.isdecimal() or len(given) > 18:
        raise ToolError(f"`{name}` takes a whole number from 0 up, not {given[:100]!r}.")
    return int(given)

"""Text that leaves the conversation for a store, from which the model can read it back."""

from __future__ import annotations

from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Protocol, runtime_checkable

from lite_agent.core import Context


@runtime_checkable
class SpillStore(Protocol):
    """Keeps the text that compaction takes out of a conversation."""

    async def put(self, ctx: Context[Any], text: str, /) -> str:
        """Keep a text, and return a short reference that the model can repeat."""

    async def get(self, ctx: Context[Any], ref: str, /) -> str | None:
        """The text, or None if there is none. `ref` comes from the model: it can be anything."""


@dataclass(frozen=True, slots=True)
class LogSpillStore:
    """Keeps texts in the session's log, so that they are resumed, forked and deleted with it."""

    async def put(self, ctx: Context[Any], text: str, /) -> str:
        """Add an entry, unless this text has one."""
        ref = sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]
        if await self.get(ctx, ref) is None:
            ctx.append(f"spilled:{ref}", {"v": 1, "text": text}, lazy=True)
        return ref

    async def get(self, ctx: Context[Any], ref: str, /) -> str | None:
        """Look the entry up."""
        return next((entry["text"] for entry in await ctx.read(f"spilled:{ref}")), None)

"""Finding a turn's tools. Tools are code, so the log has only their names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from lite_agent.core.context import Context
from lite_agent.core.errors import ConfigError
from lite_agent.core.history import History
from lite_agent.core.log.entries import ToolOffer
from lite_agent.core.protocols import Tool
from lite_agent.core.run.active_run import ActiveRun
from lite_agent.core.tool_index import CachedIndex
from lite_agent.foundation.tasks import resolved


class ToolFinder:
    """Asks a run's toolsets and layers, in order, after the agent's own tools."""

    def __init__(self, run: ActiveRun) -> None:
        self._run = run
        config = run.config
        toolsets = (config.handoffs, *config.toolsets)
        sources = [*(it.get_tools for it in toolsets if it is not None), *config.hooks.get_tools]
        self._sources = [
            (it, CachedIndex()) for at, it in enumerate(sources) if it not in sources[:at]
        ]
        self._of_open_turn: Mapping[str, Tool] | None = None
        self._last_offer: tuple[object, object, ToolOffer] | None = None
        self._failure: Exception | None = None  # of that search, which is made once

    async def for_new_turn(self) -> Mapping[str, Tool]:
        """The tools to put in the next request."""
        if not self._sources:
            return self._run.config.tools_by_name
        return await self._find(Context(self._run))

    def offer_of(self, offered: Mapping[str, Tool], found: Mapping[str, Tool]) -> ToolOffer:
        """What the log says of a request's tools, given those that were found for its turn."""
        if not (last := self._last_offer) or last[0] is not offered or last[1] is not found:
            added = [name for name, tool in offered.items() if found.get(name) is not tool]
            last = self._last_offer = offered, found, ToolOffer(tuple(offered), tuple(added))
        return last[2]

    async def for_open_turn(self) -> Mapping[str, Tool]:
        """Of the tools that an earlier run's turn offered, those that can be found today."""
        run = self._run
        if "tools" in run.log.state.turn_unstored and "tools" not in run.request.unstored:
            return {}  # the agent's own tools may have the same names, and are not the same
        if self._failure:
            raise self._failure
        if self._of_open_turn is None:
            offer = self._run.log.state.offer or ToolOffer()
            try:
                found = await self._find(_BeforeReply(self._run))
            except Exception as error:
                self._failure = error
                raise
            names = found.keys() if offer.names is None else set(offer.names)
            self._of_open_turn = {
                name: tool
                for name, tool in found.items()
                if name in names and name not in offer.request_only
            }
        return self._of_open_turn

    async def _find(self, ctx: Context[Any]) -> Mapping[str, Tool]:
        run = self._run
        run.tools = run.config.tools_by_name
        for get_tools, index in self._sources:
            more: object = await resolved(get_tools(ctx))
            if not isinstance(more, Sequence) or isinstance(more, str):
                name = getattr(get_tools, "__qualname__", get_tools)
                raise ConfigError(f"{name} returned {more!r}; return a list of tools.")
            if more:
                run.tools = index(more, run.tools)
        return run.tools


class _BeforeReply(Context[Any]):
    """The run as a toolset saw it for the open turn: without the reply, and the notes after it."""

    __slots__ = ()

    @property
    def turn(self) -> int:
        return int((self._run.log.state.turn_id or "0").rpartition(".")[2])

    @property
    def messages(self) -> History:
        return self._run.log.state.messages[:-1]

    @property
    def kinds(self) -> list[str]:
        lazy = self._run.log.state.notes.lazy
        return [kind for kind in super().kinds if kind in lazy or self._entries(kind)]

    def _entries(self, kind: str) -> list[Any]:
        state = self._run.log.state
        notes = state.notes.data.get(kind, [])
        return notes[: len(notes) - state.turn_notes.get(kind, 0)]

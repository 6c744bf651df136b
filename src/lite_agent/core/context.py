"""`ctx`: what middleware, policies and tools can see and do in a run."""

from __future__ import annotations

from collections.abc import Awaitable, Generator, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, Literal, cast

from typing_extensions import TypeVar

from lite_agent.core.entries import Edited, Noted, Queued
from lite_agent.core.errors import ConfigError
from lite_agent.core.events import CompactionEvent, Custom, Event
from lite_agent.core.history import History
from lite_agent.core.jsonform import jsonable
from lite_agent.core.messages import Prompt, UserMessage, is_blank
from lite_agent.core.model import NO_USAGE, StopReason, Usage
from lite_agent.core.pairing import repair_history
from lite_agent.core.state import spliced
from lite_agent.core.values import Splice

if TYPE_CHECKING:
    from lite_agent.core.log import Log
    from lite_agent.core.protocols import ModelProvider
    from lite_agent.core.runtime import Runtime

Deps = TypeVar("Deps", default=Any, covariant=True)

_STOPS = ("stop", "max_turns", "max_tokens", "refusal", "budget", "aborted")


class Context(Generic[Deps]):
    """A run, from the inside. Its plain methods also work from a sync tool's thread."""

    __slots__ = ("_agent_id", "_rt")

    def __init__(self, runtime: Runtime, agent_id: str | None = None) -> None:
        self._rt = runtime
        self._agent_id = agent_id

    @property
    def deps(self) -> Deps:
        """What the caller passed as `deps=`."""
        return cast(Deps, self._rt.order.deps)

    @property
    def session_id(self) -> str:
        """The session's id."""
        return self._rt.order.session_id

    @property
    def run_id(self) -> str:
        """The run's id. It is the `writer` of the entries that the run stores."""
        return self._rt.log.writer

    @property
    def turn(self) -> int:
        """The number of this turn in the run; 0 before the first."""
        return self._rt.turn

    @property
    def head(self) -> int:
        """The number of the last entry that is stored."""
        return self._rt.state.head

    @property
    def model(self) -> ModelProvider:
        """The agent's provider. A layer may give a turn another."""
        return self._rt.config.model

    @property
    def messages(self) -> History:
        """The conversation so far."""
        return self._rt.state.messages

    @property
    def usage(self) -> Usage:
        """What this run has used, subagents included."""
        return sum(self.usage_by_model.values(), NO_USAGE)

    @property
    def usage_by_model(self) -> Mapping[str, Usage]:
        """`usage`, by the name of each model."""
        return dict(self._rt.usage)

    @property
    def middleware(self) -> tuple[object, ...]:
        """The agent's layers, for work that outlives the run and must pass them too."""
        return self._rt.config.middleware

    @property
    def scratch(self) -> dict[Any, Any]:
        """Room for what a layer needs for one run. Use the layer as the key. It is not stored.

        Under "handler_lock" is the lock that is held while a person is asked. In a subagent,
        "root_context" is the context of the call that the whole tree runs under.
        """
        return self._rt.scratch

    @property
    def rehearsing(self) -> bool:
        """Whether an old turn is being gone through to find its tools. Do nothing else then."""
        return self._rt.rehearsing

    @property
    def stopping(self) -> StopReason | None:
        """The reason that was given to `stop`, if any."""
        return self._rt.stopping

    def append(self, kind: str, data: object = None) -> Awaitable[None]:
        """Add JSON data to the session's log, with the next write. Await this to write it now."""
        if not isinstance(kind, str):
            raise ConfigError(f"An entry's kind is a string, not {kind!r}.")
        try:
            entry = Noted(kind, jsonable(data))
        except ValueError as error:
            raise ConfigError(f"The data of a {kind!r} entry is not JSON: {error}") from error
        self._rt.control.on_loop(self._rt.log.stage, entry)
        return _Write(self._rt.log)

    async def flush(self) -> None:
        """Write now what `append`, `steer` and `spend` have added."""
        await self._rt.log.append()

    async def refresh(self) -> None:
        """Take in the steers and aborts of other processes now, and not at the next write."""
        await self._rt.log.refresh()

    @property
    def kinds(self) -> list[str]:
        """The kinds of which the session has stored `entries`."""
        return list(self._rt.state.notes)

    def entries(self, kind: str) -> list[Any]:
        """The data of the session's entries of this kind, oldest first. Do not change it."""
        return self._rt.control.on_loop(self._entries, kind)

    def _entries(self, kind: str) -> list[Any]:
        staged = [
            it.data for it in self._rt.log.staged if isinstance(it, Noted) and it.name == kind
        ]
        return self._rt.state.notes.get(kind, []) + staged

    def emit(self, name: str, data: object = None) -> None:
        """Tell the run's readers something, as a `custom` event."""
        self.publish(Custom(name, jsonable(data, fallback=str)))

    def publish(self, event: Event) -> None:
        """Emit an event of any type."""
        if self._agent_id is not None and event.agent_id is None:
            event = replace(event, agent_id=self._agent_id)
        if not self._rt.control.bus.closed:
            self._rt.control.on_loop(self._rt.emit, event)

    def steer(self, prompt: Prompt) -> None:
        """Say something to the model before its next call. If it has answered, it goes on."""
        self._rt.control.on_loop(self._rt.log.stage, Queued(spoken(prompt, synthetic=True)))

    def stop(
        self,
        reason: Literal["stop", "max_turns", "max_tokens", "refusal", "budget", "aborted"] = "stop",
    ) -> None:
        """End the run. Running tools finish; no other tool or model call starts."""
        if reason not in _STOPS:
            raise ConfigError(f"{reason!r} is no reason to stop; use one of {', '.join(_STOPS)}.")
        self._rt.stopping = self._rt.stopping or reason

    def spend(self, model: str, usage: Usage) -> None:
        """Count a model call that the kernel did not make, such as a summary's."""
        self._rt.control.on_loop(self._rt.spend, model, usage)

    async def edit_history(self, splices: Iterable[Splice], reason: str = "") -> None:
        """Replace parts of the conversation. The log keeps what was there.

        An edit that would part a call from its result raises `ConfigError`, and changes nothing.
        """
        rt = self._rt
        edits = tuple(replace(splice, messages=tuple(splice.messages)) for splice in splices)
        while rt.log.staged:  # another edit may be among them
            await rt.log.append()
        before = rt.state.messages
        try:
            after = spliced(before[:-1] if rt.state.turn else before, edits)
        except ValueError as error:
            raise ConfigError(f"The history cannot be edited so: {error}.") from error
        if faults := repair_history(after)[1]:
            raise ConfigError(f"The edited history would need repair: {' '.join(faults)}")
        if not after:
            raise ConfigError("The edited history would be empty.")
        await rt.log.append(Edited(edits, reason))
        self.publish(CompactionEvent(reason, len(before), len(rt.state.messages)))


class _Write:
    """Unlike a coroutine, this need not be awaited."""

    def __init__(self, log: Log) -> None:
        self._log = log

    def __await__(self) -> Generator[Any, None, None]:
        return self._log.append().__await__()


def spoken(prompt: Prompt, *, synthetic: bool = False) -> UserMessage:
    """A prompt as a message, or `ConfigError` if it says nothing."""
    message = UserMessage.of(prompt, synthetic=synthetic)
    if is_blank(message):
        raise ConfigError("The prompt is empty. To continue a session, pass no prompt at all.")
    return message

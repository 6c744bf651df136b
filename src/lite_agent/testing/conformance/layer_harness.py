"""A real run around the layer that is tried, with an eye on what each of its hooks does."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any, get_args

import anyio

from lite_agent.agent import Agent
from lite_agent.core import (
    ModelRequest,
    ModelResponse,
    ModelSettings,
    NextToolCall,
    Pending,
    Prompt,
    Run,
    RunResult,
    StopReason,
    ToolCall,
    ToolContext,
    ToolOutcome,
    ToolResult,
)
from lite_agent.foundation.tasks import resolved
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing.conformance.kit import Case, show
from lite_agent.testing.conformance.staging import EventProbe, StubTool, awaited, granted
from lite_agent.testing.fake import FakeProvider, call

_WAITS_ANSWERED = 30
_RETURNS: Mapping[str, tuple[str, Callable[[object], bool]]] = {
    "wrap_run": ("a stop reason", lambda it: it in get_args(StopReason)),
    "wrap_model_call": ("a ModelResponse", lambda it: isinstance(it, ModelResponse)),
    "wrap_tool_call": ("a ToolResult or Pending", lambda it: isinstance(it, ToolResult | Pending)),
}


@dataclass
class LayerHarness:
    """The model plays `replies`, and then answers. The tool `look` does `act`.

    With `asks_first`, an inner gate suspends the run at each call. Whatever waits is granted, and
    the run goes on: under a new layer from the factory, if `made_anew`.
    """

    case: Case
    layer: Any
    replies: Sequence[Any] = ((call("look", at="the sea"),),)
    act: Callable[[ToolContext[Any], Mapping[str, Any]], Awaitable[object]] | None = None
    asks_first: bool = False
    made_anew: bool = False

    tool_runs: int = 0
    only_logged: list[Exception] = field(default_factory=list)
    swallowed: list[str] = field(default_factory=list)
    requests_around: list[tuple[str, str]] = field(default_factory=list)
    outcomes_around: list[tuple[object, object]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.pulse = EventProbe(self.case)
        self._store = MemoryCheckpointer()
        self._gate = _Gate(self)
        self._run: Run[str] | None = None

    async def play(self, prompt: Prompt = "What do you see?", *, again: bool = False) -> RunResult:
        """Run to the end, in a new session unless it is `again`."""
        self.model = FakeProvider(self._script())
        self.case.step(f"# the model's replies: {show(self.replies)}")
        self.case.step(f"await agent.send({show(prompt)})")
        session_id = self._run.session_id if again and self._run else None
        result = await self._send(prompt, session_id=session_id)
        for _ in range(_WAITS_ANSWERED):
            if not result.pending:
                break
            if self.made_anew:
                self.case.step("agent = Agent(..., middleware=[factory()])")
                self.layer = await self.case.make()
            self.case.step("await agent.send(decisions=...)  # which grant all that waits")
            decisions = granted(result.pending)
            result = await self._send(None, session_id=result.session_id, decisions=decisions)
        return result

    def abort(self) -> None:
        """Abort the run that is going on."""
        assert self._run is not None
        self._run.abort()

    def must_have_reached_the_tool(self) -> None:
        """End the case if the layer kept each call from going inwards."""
        if not self._gate.was_reached:
            self.case.skip("the layer let no call of the tool `look` through")

    def _script(self) -> Iterator[Any]:
        yield from self.replies
        while True:
            yield "I see the sea."

    async def _look(self, ctx: ToolContext[Any], arguments: Mapping[str, Any]) -> object:
        self.tool_runs += 1
        return await self.act(ctx, arguments) if self.act else "Waves."

    async def _send(self, prompt: Prompt | None, **options: Any) -> RunResult:
        agent: Agent[Any, str] = Agent(
            self.model,
            system="Be brief.",
            tools=[StubTool("look", self._look)],
            middleware=[self.pulse, _Watched(self), self._gate],
            checkpointer=self._store,
            settings=ModelSettings(extra={"metadata": {}}),
        )
        self._run = agent.run(prompt, deps=self.case.trial.option("deps"), **options)
        async with self._run as run:
            return await run.result()


class _Gate:
    """The layer inside the one that is tried."""

    def __init__(self, scene: LayerHarness) -> None:
        self.was_reached = False
        self._scene = scene

    async def wrap_tool_call(
        self, ctx: ToolContext[Any], call: ToolCall, call_next: NextToolCall
    ) -> ToolOutcome:
        self.was_reached = True
        approved = await ctx.request_approval(call, "May it?") if self._scene.asks_first else call
        return approved if isinstance(approved, Pending) else await call_next(approved)


class _Watched:
    """Stands for the layer in the agent's list."""

    def __init__(self, scene: LayerHarness) -> None:
        self._scene, self._layer = scene, scene.layer

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._layer, name)
        if found and name in _RETURNS:
            return lambda *arguments: self._wrap(name, found, *arguments)
        watcher = {"on_event": self._on_event, "after_run": self._after_run}.get(name)
        return watcher if found and watcher else found

    def _on_event(self, ctx: object, event: object) -> None:
        try:
            self._layer.on_event(ctx, event)
        except Exception as error:
            if not self._scene.only_logged:
                self._scene.case.step(f"layer.on_event(ctx, {show(event)})")
            self._scene.only_logged.append(error)

    async def _after_run(self, ctx: object) -> None:
        try:
            await resolved(self._layer.after_run(ctx))
        except Exception as error:
            self._scene.only_logged.append(error)

    async def _wrap(self, name: str, hook: Callable[..., Any], *arguments: Any) -> object:
        scene = self._scene
        *given, call_next = arguments
        inner: object = None

        async def inwards(*passed: object) -> object:
            nonlocal inner
            try:
                inner = await call_next(*passed)
            except anyio.get_cancelled_exc_class() as cancellation:
                inner = cancellation
                raise
            return inner

        before = _state_of(given[-1])
        outcome = await awaited(scene.case, hook(*given, inwards), name)
        wanted, fits = _RETURNS[name]
        if not fits(outcome):
            scene.case.fail(f"`{name}` returns {wanted}", show(outcome))
        if isinstance(inner, BaseException) and anyio.current_effective_deadline() == -inf:
            scene.swallowed.append(name)
        scene.requests_around.append((before, _state_of(given[-1])))
        scene.outcomes_around.append((inner, outcome))
        return outcome


def _state_of(request: object) -> str:
    if not isinstance(request, ModelRequest):
        return ""
    schemas = [(it.name, it.schema) for it in request.tools]
    return repr((request.settings.extra, schemas, request.system, request.messages))

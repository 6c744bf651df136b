"""Real runs for a strategy to be tried in, and the rule on closing that most roles share."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from lite_agent.agent import Agent
from lite_agent.core import Answer, Event, Pending, ToolCall, ToolContext, ToolOutcome, Traits
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing.conformance.kit import Case, Suite, show
from lite_agent.testing.fake import FakeProvider

T = TypeVar("T")

AWKWARD_TEXT = "a \"b\" 'c' {d} {0} %s [/e] <f> \\g $h\n\tÅ 世界 🙂"
AWKWARD_ARGUMENTS: Mapping[str, Any] = {
    "text": AWKWARD_TEXT,
    "empty": "",
    "nothing": None,
    "flag": False,
    "number": -1.5,
    "nested": {"list": [1, [2], {"three": 3}], "none": {}},
}


@dataclass(frozen=True, slots=True)
class StubTool:
    """A tool that takes any arguments, and does nothing unless it is given an `act`."""

    name: str
    act: Callable[[ToolContext[Any], Mapping[str, Any]], Awaitable[object]] | None = None
    description: str = "A tool of the conformance kit."
    schema: Mapping[str, Any] = field(default_factory=lambda: {"type": "object", "properties": {}})
    traits: Traits = field(default_factory=lambda: Traits(resumable=True))

    async def execute(self, ctx: ToolContext[Any], arguments: Mapping[str, Any], /) -> object:
        """Do the act."""
        return await self.act(ctx, arguments) if self.act else "Done."


class EventProbe:
    """A layer that keeps a run's events, and starts the case's timeout anew at each."""

    def __init__(self, case: Case) -> None:
        self.events: list[Event] = []
        self._case = case

    def on_event(self, ctx: object, event: Event) -> None:
        """Keep the event."""
        self.events.append(event)
        self._case.progress(self._case.waiting[0])


def method(case: Case, strategy: object, name: str) -> Callable[..., Any]:
    """A method that the role needs."""
    found: Callable[..., Any] | None = getattr(strategy, name, None)
    if isinstance(strategy, type) or not callable(found):
        case.fail(f"an instance with the method `{name}`", show(strategy))
    return found


async def awaited(case: Case, value: object, name: str) -> Any:
    """Await what an `async def` method returned."""
    if not inspect.isawaitable(value):
        case.fail(f"`{name}` is an `async def`", f"without `await`, it gave {show(value)}")
    return await value


def granted(waiting: Sequence[Pending]) -> dict[str, Any]:
    """Decisions that approve each call, and give each question its first option, or a yes."""
    return {
        it.id: True if it.kind == "approval" else Answer(it.options[0] if it.options else "Yes.")
        for it in waiting
    }


async def run_at_gate(
    case: Case,
    calls: Sequence[ToolCall],
    work: Callable[[ToolContext[Any], ToolCall], Awaitable[T]],
    *,
    together: bool = False,
) -> list[T]:
    """Have a model make these calls in one turn, and a layer do `work` for each. No tool runs."""
    done: dict[str, T] = {}

    class Gate:
        async def wrap_tool_call(
            self, ctx: ToolContext[Any], call: ToolCall, _: object
        ) -> ToolOutcome:
            done[call.id] = await work(ctx, call)
            return call.result("Done.")

    numbered = [ToolCall(f"call_{at}", it.name, it.arguments) for at, it in enumerate(calls)]
    traits = Traits(sequential=not together)
    agent: Agent[Any, str] = Agent(
        FakeProvider([numbered, "Done."]),
        tools=[StubTool(name, traits=traits) for name in dict.fromkeys(it.name for it in calls)],
        middleware=[EventProbe(case), Gate()],
        checkpointer=MemoryCheckpointer(),
    )
    result = await agent.send("Go on.", deps=case.trial.option("deps"))
    if len(done) < len(calls):
        case.skip(f"the run ended as {result.stop_reason!r} before each call was tried")
    return [done[it.id] for it in numbered]


def add_close_rule(
    suite: Suite,
    make: Callable[[Case], Awaitable[Any]],
    use: Callable[[Case, Any], Awaitable[object]],
) -> None:
    """Add `ROLE.close`."""

    @suite.rule(
        "close",
        "Optional: `aclose` works before any use, and twice; a later use opens it again.",
        hint="Open resources on first use. In `aclose`, close those that are open and forget them.",
    )
    async def _close(case: Case) -> None:
        strategy = await make(case)
        if not hasattr(strategy, "aclose"):
            case.not_offered("it has no `aclose`")
        for times in (1, 2):
            for _ in range(times):
                case.step("await it.aclose()", kind="aclose")
                await awaited(case, strategy.aclose(), "aclose")
            await use(case, strategy)

"""One run's spans.

Invariants:
- `on_event` is called in the task that emits the event, also where a subagent's is handed up. So a
  span that is made current there is the parent of what that task does next. A run has a task of
  its own, so its span stays current to the end, and the caller's context is never changed.
- A subagent's events and calls reach every ancestor. Only the nearest traced run records them.
- A run also inherits the context of one that it is no subagent of: a tool may send to an agent, and
  a job may wake a session. A subagent is known by its session, which lies under its parent's.
- Only the span of an attempt carries tokens, so they add up over a trace.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar, Token
from types import MappingProxyType
from typing import Any

import anyio
from opentelemetry import context, trace

from lite_agent.core import (
    AssistantMessage,
    Context,
    Event,
    FinishReason,
    NextRun,
    NextToolCall,
    Pending,
    StopReason,
    ToolCall,
    ToolContext,
    ToolError,
    ToolOutcome,
    ToolResult,
    TurnRequest,
    events,
)
from lite_agent.foundation.redaction import without_secrets
from lite_agent.foundation.tasks import plain
from lite_agent.integrations.otel import conventions
from lite_agent.integrations.otel.conventions import Attributes
from lite_agent.integrations.otel.instruments import Instruments, Operation
from lite_agent.integrations.otel.summaries import Summaries

_OUTCOME = "lite_agent.outcome"

nearest: ContextVar[TracedRun | None] = ContextVar("nearest", default=None)
"""The innermost traced run that this task works for."""

_request: ContextVar[TurnRequest | None] = ContextVar("request", default=None)
_attempt: ContextVar[tuple[Operation, Token[context.Context]] | None] = ContextVar(
    "attempt", default=None
)
_within: ContextVar[Mapping[str | None, _Subagent]] = ContextVar(
    "within", default=MappingProxyType({})
)
"""The subagents that this task works for."""


class _Subagent:
    """A subagent with no layer of its own."""

    def __init__(self, operation: Operation) -> None:
        self.operation = operation
        self.last_attempt: events.ModelCallEnd | None = None

    def end(self) -> None:
        if self.last_attempt:
            _describe_attempt(self.operation, self.last_attempt)
        self.operation.end()


class TracedRun:
    """Begins a run's span, and makes it current. Build it in the run's task."""

    def __init__(self, instruments: Instruments, ctx: Context[Any], name: str | None) -> None:
        above = nearest.get()
        if above and not ctx.session_id.startswith(f"{above._session_id}/"):
            above = None
        self.instruments = instruments
        self.summaries = Summaries()
        self._session_id: str = ctx.session_id
        self._is_root = above is None
        self._is_identified = False
        self._conversation: str = above._conversation if above else ctx.session_id
        self._replied: dict[_Subagent | None, tuple[Operation, FinishReason]] = {}
        self._offered: set[str] = set()
        self._seen_calls: set[str] = set()
        if above and above.instruments is instruments:
            name = None  # that is the parent's, whose layer a subagent shares
        attributes = {
            "gen_ai.agent.name": name,
            "gen_ai.provider.name": conventions.provider_name(ctx.model),
            "gen_ai.request.model": ctx.model.model,
            "lite_agent.run.id": ctx.run_id,
        }
        self._run = self._begin("invoke_agent", name, attributes)
        _make_current(self._run)
        nearest.set(self)
        _within.set({})

    @contextmanager
    def asking(self, request: TurnRequest) -> Iterator[None]:
        """Describe the attempts that are made in the block by this request."""
        self._offered = {it.name for it in request.tools}
        token = _request.set(request)
        try:
            yield
        finally:
            _request.reset(token)

    async def call(
        self, ctx: ToolContext[Any], call: ToolCall, call_next: NextToolCall
    ) -> ToolOutcome:
        """Make a tool call in a span."""
        if ctx.agent_id is None:
            self._seen_calls.add(call.id)
        elif nearest.get() is not self:
            return await call_next(call)
        operation = self._begin_call(call, call.name)
        current = _make_current(operation)
        try:
            outcome = await call_next(call)
            _describe(operation, outcome)
            return outcome
        except ToolError as error:
            _describe(operation, call.error(without_secrets(str(error))))
            raise
        except BaseException as error:
            if isinstance(cause := plain(error), anyio.get_cancelled_exc_class()):
                operation.set({_OUTCOME: "cancelled"})
            else:
                operation.raised(cause)
            raise
        finally:
            context.detach(current)
            operation.end()

    async def subagent(self, agent_id: str, call_next: NextRun) -> StopReason:
        """Run a subagent's loop in a span, unless a layer nearer to it traces it."""
        if nearest.get() is not self:
            return await call_next()
        identity = _identity(agent_id)
        subagent = _Subagent(self._begin("invoke_agent", identity["gen_ai.agent.name"], identity))
        within = _within.set({**_within.get(), agent_id: subagent})
        current = _make_current(subagent.operation)
        try:
            return await call_next()
        finally:
            context.detach(current)
            _within.reset(within)
            subagent.end()

    def observe(self, ctx: Context[Any], event: Event) -> None:
        """Record an event of the run's, or of a subagent's."""
        summaries = self.summaries.before(ctx, event)
        if event.agent_id is not None and (run := nearest.get()) is not self:
            if run and event.type in ("turn_start", "tool_call_start"):
                run._identify(event.agent_id)
            return
        for model, usage in summaries.items():
            self.instruments.count(usage, _of_model(model, ctx, None))
        match event:
            case events.TextDelta() | events.ReasoningDelta() | events.ToolCallDelta():
                if attempt := _attempt.get():
                    attempt[0].heard()
            case events.ModelCallStart():
                self._begin_attempt(ctx, event)
            case events.ModelCallEnd():
                self._end_attempt(event)
            case events.MessageEvent():
                self._end_reply(event.agent_id, event.message)
            case events.TurnEnd():
                self._end_reply(event.agent_id)
            case events.ToolResultEvent(agent_id=None):
                self._account_for(event.call, event.result)
            case events.Done() | events.ErrorEvent():
                self._end(event)
            case _ if (attributes := _noteworthy(event)) is not None:
                name = f"lite_agent.{event.type}"
                self._run.span.add_event(name, conventions.recordable(attributes))

    def _begin(self, name: str, subject: str | None, attributes: Attributes) -> Operation:
        attributes = {"gen_ai.conversation.id": self._conversation, **attributes}
        return Operation(self.instruments, name, subject, attributes)

    def _end(self, event: events.Done | events.ErrorEvent) -> None:
        if isinstance(event, events.ErrorEvent):
            self._run.fail(event.kind or event.error, event.message)
        else:
            self._run.set({_OUTCOME: event.stop_reason})
            if self._is_root:
                self._run.set({"lite_agent.run.input_tokens": event.usage.input_tokens})
                self._run.set({"lite_agent.run.output_tokens": event.usage.output_tokens})
        self._run.end()

    def _identify(self, agent_id: str) -> None:
        """Take the name that a parent knows this run by. Later ids may be its own subagents'."""
        if not self._is_identified:
            self._is_identified = True
            self._run.set(identity := _identity(agent_id))
            self._run.rename(identity["gen_ai.agent.name"])

    def _begin_attempt(self, ctx: Context[Any], event: events.ModelCallStart) -> None:
        request = _request.get() if event.agent_id is None else None
        attributes = {
            **_of_model(event.model, ctx, request),
            "lite_agent.attempt": event.attempt,
            **(conventions.of_settings(request.settings) if request else {}),
        }
        operation = self._begin("chat", event.model, attributes)
        _attempt.set((operation, _make_current(operation)))
        if request and operation.quotes:
            operation.set(conventions.request_content(request))

    def _end_attempt(self, event: events.ModelCallEnd) -> None:
        if (attempt := _attempt.get()) is None:
            return
        operation, current = attempt
        _attempt.set(None)
        _describe_attempt(operation, event)
        if subagent := _within.get().get(event.agent_id):
            subagent.last_attempt = event
        if event.usage.total_tokens:
            operation.set(conventions.of_usage(event.usage))
            operation.count(event.usage)
        context.detach(current)
        self._end_reply(event.agent_id)
        if event.finish_reason is None:
            operation.end()
        else:  # the reply is told only once it has passed the layers
            operation.stop_clock()
            self._replied[subagent] = operation, event.finish_reason

    def _end_reply(self, agent_id: str | None, reply: AssistantMessage | None = None) -> None:
        if (speaker := _within.get().get(agent_id)) not in self._replied:
            return
        operation, finish = self._replied.pop(speaker)
        reason = conventions.finish_reason(finish, reply)
        operation.set({"gen_ai.response.finish_reasons": [reason]})
        if reply and operation.quotes:
            operation.set(conventions.reply_content(reply, reason))
        operation.end()

    def _begin_call(self, call: ToolCall, name: str | None) -> Operation:
        attributes = {
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.type": "function",
        }
        operation = self._begin("execute_tool", name, attributes)
        if operation.quotes:
            arguments = call.malformed or conventions.as_json(call.arguments)
            operation.set({"gen_ai.tool.call.arguments": arguments})
        return operation

    def _account_for(self, call: ToolCall, result: ToolResult) -> None:
        """Give a span to a call that was settled before it reached the layer."""
        if call.id in self._seen_calls:
            self._seen_calls.remove(call.id)
            return
        # A name that no tool has is the model's own text.
        operation = self._begin_call(call, call.name if call.name in self._offered else None)
        _describe(operation, result)
        operation.end()


def _make_current(operation: Operation) -> Token[context.Context]:
    return context.attach(trace.set_span_in_context(operation.span))


def _identity(agent_id: str) -> Attributes:
    return {"gen_ai.agent.id": agent_id, "gen_ai.agent.name": agent_id.partition(":")[0]}


def _of_model(name: str, ctx: Context[Any], request: TurnRequest | None) -> Attributes:
    """An attempt names only its model, which a layer further in may have chosen."""
    known = [ctx.last_model or ctx.model, request.model if request else ctx.model]
    provider = next((conventions.provider_name(it) for it in known if it.model == name), "unknown")
    return {"gen_ai.provider.name": provider, "gen_ai.request.model": name}


def _describe(operation: Operation, outcome: ToolOutcome) -> None:
    if isinstance(outcome, Pending):
        operation.set({_OUTCOME: "suspended"})
    elif outcome.is_error:
        operation.fail("tool_error", outcome.text)
    elif operation.quotes:
        operation.set({"gen_ai.tool.call.result": outcome.text})


def _describe_attempt(operation: Operation, end: events.ModelCallEnd) -> None:
    if end.error == "cancelled":
        operation.set({_OUTCOME: "cancelled"})
    elif end.error:
        error_class, _, message = end.error.partition(": ")
        operation.fail(end.kind or error_class, message)


def _noteworthy(event: Event) -> Attributes | None:
    """What is kept of an event that goes on the run's span. None of it is content."""
    match event:
        case events.ApprovalRequest() | events.InputRequest():
            return {"gen_ai.tool.call.id": event.pending.call.id}
        case events.PermissionDecision():
            return {"gen_ai.tool.call.id": event.call.id, "lite_agent.effect": event.effect}
        case events.Diagnostic():
            return {"lite_agent.code": event.code}
        case events.CompactionEvent():
            return {}
    return None

"""A turn's request on its way through the layers, and its reply on its way to the log."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

from lite_agent.core.context import Context
from lite_agent.core.entries import Replied
from lite_agent.core.errors import ConfigError
from lite_agent.core.events import Diagnostic
from lite_agent.core.history import History
from lite_agent.core.hooks import onion, resolved
from lite_agent.core.jsonform import jsonable
from lite_agent.core.messages import AssistantMessage, AssistantPart, ToolCall
from lite_agent.core.model import ModelResponse, TurnRequest
from lite_agent.core.pairing import is_paired, repair_history, with_unique_ids
from lite_agent.core.protocols import Tool
from lite_agent.core.replica import Replica
from lite_agent.core.runtime import Runtime, unstored
from lite_agent.core.toolbox import by_name
from lite_agent.core.turn import Turn

_ATTEMPTS_REHEARSED = 8


async def through_layers(
    rt: Runtime, innermost: Callable[[TurnRequest], Awaitable[ModelResponse]]
) -> ModelResponse:
    """Build the turn's request, and pass it through the model onion."""
    config, ctx = rt.config, Context(rt)
    if rt.system is None:  # once a run, so that the prompt's prefix stays the same
        system = config.system
        rt.system = system if isinstance(system, str) else await resolved(system(ctx))
        if not isinstance(rt.system, str):
            raise ConfigError(f"The system function returned {rt.system!r}, not a string.")
    turn = rt.asking = Turn(rt.emit)

    def entering(position: int, request: TurnRequest) -> Context:
        turn.deepest = request
        return ctx

    request = TurnRequest(
        messages=rt.state.messages,
        system=rt.system,
        tools=config.tools,
        settings=config.settings,
        model=config.model,
        codec=config.codec,
        sink=turn.show,
    )
    try:
        return await onion(config.hooks.wrap_model_call, entering, innermost)(request)
    finally:
        turn.open = False


def offered_for(rt: Runtime, message: AssistantMessage) -> Mapping[str, Tool]:
    """The tools that a reply's calls resolve against. If a layer replied, those that it saw."""
    offered, seen = rt.asking.offered_for(message), rt.asking.deepest
    if offered is not None:
        return offered
    return _tools_of(rt, seen) if seen else rt.config.toolbox


def sendable(rt: Runtime, request: TurnRequest) -> tuple[TurnRequest, Mapping[str, Tool]]:
    """What the layers made of a request, put right; and the tools that it offers, by name."""
    if isinstance(request.model, str):
        raise ConfigError(f"A layer set the model to {request.model!r}; use `resolve_model`.")
    if not isinstance(request.messages, History):
        request = replace(request, messages=History(request.messages))
    if not is_paired(request.messages):
        messages, repairs = repair_history(request.messages)
        rt.emit(Diagnostic("history_repaired", " ".join(repairs)))
        request = replace(request, messages=messages)
    offered = _tools_of(rt, request)
    if offered is not rt.config.toolbox:
        request = replace(request, tools=tuple(offered.values()))
    return request, offered


def _tools_of(rt: Runtime, request: TurnRequest) -> Mapping[str, Tool]:
    if request.tools is rt.config.tools:
        return rt.config.toolbox
    offered = by_name(request.tools)
    if rt.config.output is not None:  # whichever tools a turn has, the run owes its output
        offered.setdefault(rt.config.output.name, rt.config.output)
    return offered


def loggable(rt: Runtime, response: ModelResponse) -> AssistantMessage:
    """A reply with unique call ids, and as it will be when it is read back."""
    message = AssistantMessage(
        tuple(map(_as_json, response.message.parts)), response.message.origin
    )
    return with_unique_ids(message, rt.state.call_ids)


def _as_json(part: AssistantPart) -> AssistantPart:
    if part.vendor is not None:
        part = replace(part, vendor=jsonable(part.vendor, fallback=str))
    if not isinstance(part, ToolCall):
        return part
    try:
        arguments = jsonable(part.arguments or {})
    except ValueError as error:
        return replace(part, arguments={}, malformed=f"({error})")
    if not isinstance(arguments, dict):
        return replace(part, arguments={}, malformed=str(arguments))
    return ToolCall(
        part.id or "", part.name, arguments, part.malformed, part.vendor_id, part.vendor
    )


class _Reached(BaseException):
    """Ends a rehearsal through the layers, which must not take it for a failure."""


async def recall_offered(rt: Runtime, turn: Replied) -> Mapping[str, Tool]:
    """The tools that a turn of an earlier run offered.

    Tools are code, and no log holds them. If layers chose them, the layers choose again: on the
    state as it was then, with no model at the centre, and with nothing stored or emitted.
    """
    if turn.offered is None:
        return rt.config.toolbox
    replica = Replica(rt.order.session_id)
    replica.state = rt.state.as_of(rt.state.replied_at - 1)
    config = rt.config
    rehearsal = unstored(config, rt.order, replica)
    rehearsal.scratch, rehearsal.turn = dict(rt.scratch), int(turn.id.rpartition(".")[2])
    rehearsal.rehearsing = True
    wanted, offers = set(turn.offered), []

    async def reach(request: TurnRequest) -> ModelResponse:
        offers.append(_tools_of(rehearsal, request))
        if wanted <= offers[-1].keys() or len(offers) == _ATTEMPTS_REHEARSED:
            raise _Reached
        return ModelResponse(AssistantMessage(()))  # a call on the side, such as a router's

    try:
        for hook in config.hooks.before_model:
            await resolved(hook(Context(rehearsal)))
        await through_layers(rehearsal, reach)
    except* _Reached:
        pass
    except* Exception:
        if not offers:  # otherwise it is the made-up reply that a layer could not take
            raise
    offered = offers[-1] if offers else offered_for(rehearsal, turn.message)
    own = {name: config.toolbox[name] for name in wanted & config.toolbox.keys()}
    refused = {call.name for call in turn.message.calls} - wanted
    return {name: tool for name, tool in {**own, **offered}.items() if name not in refused}

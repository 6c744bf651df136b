"""A turn's request on its way through the layers, and its reply on its way to the log."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NoReturn

from lite_agent.core.context import Context
from lite_agent.core.entries import Replied
from lite_agent.core.errors import ConfigError
from lite_agent.core.events import Delta, Diagnostic, TextDelta
from lite_agent.core.history import History
from lite_agent.core.hooks import onion, resolved
from lite_agent.core.jsonform import jsonable
from lite_agent.core.messages import AssistantMessage, AssistantPart, ToolCall
from lite_agent.core.model import ModelResponse, TurnRequest
from lite_agent.core.pairing import is_paired, repair_history, with_unique_ids
from lite_agent.core.protocols import Tool
from lite_agent.core.replica import Replica
from lite_agent.core.runtime import Control, Runtime
from lite_agent.core.toolbox import by_name


async def turn_request(rt: Runtime) -> TurnRequest:
    """The request that the outermost layer gets."""
    config = rt.config
    if rt.system is None:  # once a run, so that the prompt's prefix stays the same
        system = config.system
        rt.system = system if isinstance(system, str) else await resolved(system(Context(rt)))
        if not isinstance(rt.system, str):
            raise ConfigError(f"The system function returned {rt.system!r}, not a string.")
    return TurnRequest(
        messages=rt.state.messages,
        system=rt.system,
        tools=config.tools,
        settings=config.settings,
        model=config.model,
        codec=config.codec,
        sink=partial(_show, rt),
    )


def _show(rt: Runtime, delta: Delta) -> None:
    if type(delta) is TextDelta:
        rt.streamed.append(delta.text)
    rt.emit(delta)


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
    if request.tools is rt.config.tools:
        return request, rt.config.toolbox
    offered = by_name(request.tools)
    if rt.config.output is not None:  # whichever tools a turn has, the run owes its output
        offered.setdefault(rt.config.output.name, rt.config.output)
    return replace(request, tools=tuple(offered.values())), offered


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
    return replace(part, id=part.id or "", arguments=arguments)


class _Reached(BaseException):
    """Carries a rehearsed request out through the layers, which must not take it for a failure."""

    def __init__(self, offered: Mapping[str, Tool]) -> None:
        self.offered = offered


async def recall_offered(rt: Runtime, turn: Replied) -> Mapping[str, Tool]:
    """The tools that a turn of an earlier run offered.

    Tools are code, and no log holds them. If layers chose them, the layers choose again: on the
    state as it was then, with no model at the centre, and with nothing stored or emitted.
    """
    if turn.offered is None:
        return rt.config.toolbox
    replica = Replica(rt.order.session_id)
    replica.state = rt.state.as_of(rt.state.replied_at - 1)
    config = replace(rt.config, checkpointer=None)
    rehearsal = Runtime(config, rt.order, Control(readable=False), replica)
    rehearsal.scratch, rehearsal.turn = dict(rt.scratch), int(turn.id.rpartition(".")[2])
    ctx = Context(rehearsal)

    async def reach(request: TurnRequest) -> NoReturn:
        raise _Reached(sendable(rehearsal, request)[1])

    offered = config.toolbox
    try:
        for hook in config.hooks.before_model:
            await resolved(hook(ctx))
        await onion(config.hooks.wrap_model_call, ctx, reach)(await turn_request(rehearsal))
    except* _Reached as reached:
        first = reached.exceptions[0]
        offered = first.offered if isinstance(first, _Reached) else offered
    refused = {call.name for call in turn.message.calls} - set(turn.offered)
    return {name: tool for name, tool in offered.items() if name not in refused}

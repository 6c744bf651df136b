"""The turn loop: encode, call, decode, execute, feed back.

The loop keeps nothing of its own. Each step reads the state and appends to the log, so a run that
starts on a half-finished log simply takes the step that is due.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import count

from lite_agent.core import calls, inbox, recovery
from lite_agent.core.context import Context
from lite_agent.core.entries import Finished, Replied
from lite_agent.core.errors import CodecError, ProviderError
from lite_agent.core.events import (
    Diagnostic,
    MessageEvent,
    ModelCallEnd,
    ModelCallStart,
    ToolResultEvent,
    ToolUse,
    TurnEnd,
    TurnStart,
)
from lite_agent.core.hooks import resolved
from lite_agent.core.jsonform import jsonable
from lite_agent.core.messages import AssistantMessage, Text, UserMessage
from lite_agent.core.model import NO_USAGE, ModelResponse, StopReason, TurnRequest, one_call
from lite_agent.core.output import check_output
from lite_agent.core.requests import loggable, offered_for, recall_offered, sendable, through_layers
from lite_agent.core.runtime import Runtime


async def run_turns(rt: Runtime) -> StopReason:
    """Take turns until there is a reason to end."""
    if rt.state.turn is not None:  # an earlier run left calls open
        rt.offered = await recall_offered(rt, rt.state.turn)
        await calls.execute(rt)
    while True:
        await inbox.collect(rt)
        if reason := _reason_to_end(rt):
            return reason
        rt.turn += 1
        rt.emit(TurnStart(rt.turn))
        try:
            await _take_turn(rt)
        finally:
            rt.emit(TurnEnd(rt.turn))
        check_output(rt)


def _reason_to_end(rt: Runtime) -> StopReason | None:
    state = rt.state
    if state.turn is not None:
        return "suspended"
    if rt.stopping:
        return rt.stopping
    if state.ending and not state.inbox:
        return state.ending
    return "max_turns" if rt.turn >= rt.config.max_turns else None


async def _take_turn(rt: Runtime) -> None:
    ctx, hooks = Context(rt), rt.config.hooks
    await inbox.deliver(rt)
    if hooks.before_model:
        for hook in hooks.before_model:
            await resolved(hook(ctx))
        await inbox.deliver(rt)
    if rt.stopping:
        return

    # Encode, call and decode, inside the layers.
    try:
        response = await through_layers(rt, partial(_ask_model, rt))
    except ProviderError as error:
        explained = await recovery.give_up(rt, error)
        if explained is error:
            raise
        raise explained from error
    if rt.stopping and not response.message.parts:
        return
    position = len(rt.state.messages)
    await _log_reply(rt, response)
    if response.finish_reason == "refusal":
        await recovery.after_refusal(rt, position)
    await rt.control.bus.let_readers_react()

    # Execute. The results feed back through the log: the reducer adds them to the conversation.
    if rt.state.turn is not None:
        await calls.execute(rt)


async def _ask_model(rt: Runtime, request: TurnRequest) -> ModelResponse:
    """The centre of the onion. A reply that the codec cannot read is asked for again."""
    request, offered = sendable(rt, request)
    for failures in count(1):
        if rt.stopping:
            break
        try:
            response = await recovery.ask_with_less(rt, request, partial(_attempt, rt))
        except CodecError as error:
            advice = request.codec.repair(error, failures)
            if advice is None:
                raise
            said = [AssistantMessage((Text(error.raw),))] if error.raw.strip() else []
            told = UserMessage.of(advice, synthetic=True)
            request = replace(request, messages=request.messages + [*said, told])  # noqa: RUF005
        else:
            rt.asking.replies.append((response.message, offered))
            return response
    return ModelResponse(AssistantMessage(()))


async def _attempt(rt: Runtime, request: TurnRequest) -> ModelResponse:
    model, codec, usage = request.model, request.codec, NO_USAGE
    rt.asking.attempts += 1
    rt.asking.streamed.clear()
    rt.emit(ModelCallStart(model.model, rt.asking.attempts))
    try:
        encoded = codec.encode(request)
        decoder = codec.decoder(request, request.sink)
        raw = await model.complete(encoded, decoder.feed)
        usage = one_call(raw.usage)
        rt.spend(model.model, usage)
        for adjustment in raw.adjustments:
            if adjustment not in rt.adjustments:
                rt.adjustments.add(adjustment)
                rt.emit(Diagnostic("request_adjusted", adjustment))
        response = decoder.finish(raw)
    except BaseException as error:
        failed = isinstance(error, Exception)
        if failed:
            rt.asking.streamed.clear()
        why = f"{type(error).__name__}: {error}" if failed else "cancelled"
        kind = error.kind if isinstance(error, ProviderError) else None
        rt.emit(ModelCallEnd(model.model, None, usage, why, kind))
        raise
    rt.emit(ModelCallEnd(model.model, response.finish_reason, usage))
    return response


async def _log_reply(rt: Runtime, response: ModelResponse) -> None:
    """Log a reply. If it was cut off or refused, its calls are closed in the same write."""
    message, finish = loggable(rt, response), response.finish_reason
    asked, offered = message.calls, None
    rt.offered = offered_for(rt, response.message)
    if rt.offered is not rt.config.toolbox:
        offered = tuple(call.name for call in asked if call.name in rt.offered)
    refused = []
    if finish in ("max_tokens", "refusal"):
        why = f"The call was not run, because the reply ended early ({finish})."
        refused = [call.error(why) for call in asked]

    rt.asking.streamed.clear()
    # Readers get a copy of the calls, so that nothing they do to the arguments changes what runs.
    told = loggable(rt, response) if asked and rt.control.bus.is_heard else message
    details = response.stop_details and jsonable(response.stop_details, fallback=str)
    replied = Replied(rt.reply_id(), message, finish, offered, details)
    await rt.log.append(replied, *map(Finished, refused))
    rt.emit(MessageEvent(told))
    for call in told.calls:
        rt.emit(ToolUse(call))
    for call, result in zip(asked, refused, strict=False):
        rt.emit(ToolResultEvent(call, result))

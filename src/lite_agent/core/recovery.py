"""Keeping a session going after a model has refused a request. `refusals.py` finds the cause."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import replace

from lite_agent.core.entries import Omitted, Withdrawn
from lite_agent.core.errors import CodecError, ProviderError
from lite_agent.core.events import Delta, Diagnostic
from lite_agent.core.history import History
from lite_agent.core.jsonform import dumps
from lite_agent.core.messages import UserMessage
from lite_agent.core.model import ModelResponse, TurnRequest
from lite_agent.core.omissions import Part, new_prompts, without
from lite_agent.core.refusals import (
    Search,
    described,
    how_to_leave_out,
    is_invalid_request,
    longest,
    with_advice,
)
from lite_agent.core.runtime import Runtime
from lite_agent.core.state import State
from lite_agent.core.values import Splice

_Attempt = Callable[[TurnRequest], Awaitable[ModelResponse]]
_HeldReply = tuple[ModelResponse | CodecError, list[Delta]]


async def ask_with_less(rt: Runtime, request: TurnRequest, attempt: _Attempt) -> ModelResponse:
    """Ask without what the model is known to refuse. If it refuses all the same, find out why."""
    model, history = request.model.model, request.messages
    omitted = rt.state.omitted.get(model, frozenset())
    try:
        return await attempt(
            replace(request, messages=without(history, omitted)) if omitted else request
        )
    except ProviderError as error:
        if not is_invalid_request(error):
            raise
        refusal = error

    async def probe(messages: History) -> _HeldReply:
        deltas: list[Delta] = []  # readers see only those of the reply that is kept
        try:
            return await attempt(replace(request, messages=messages, sink=deltas.append)), deltas
        except CodecError as unreadable:  # the request passed all the same
            return unreadable, deltas

    search = Search(history, omitted, probe)
    await search.run(whole_messages=not _only_the_prompt_is_new(rt.state, model))
    parts = search.culprits + search.unproven
    if search.reply is None:
        raise refusal
    if not search.is_cure:
        raise with_advice(refusal, _blame(rt, history, search.culprits or parts)) from refusal

    await rt.log.append(Omitted(model, tuple(part.key for part in parts), str(refusal)))
    news = f"{model} is not sent {described(parts)}, which it refused: {refusal}"
    rt.emit(Diagnostic("parts_omitted", news))
    reply, deltas = search.reply
    for delta in deltas:
        request.sink(delta)
    if isinstance(reply, CodecError):
        raise reply
    return reply


def _only_the_prompt_is_new(state: State, model: str) -> bool:
    """Whether this model took the rest just before. A search of it is then not worth its cost."""
    return state.last_model == model and not state.rejections and bool(new_prompts(state.messages))


def _blame(rt: Runtime, history: History, parts: list[Part]) -> str:
    """Name the culprits by their places in the conversation, which layers may have added to."""
    places = {id(message): at for at, message in enumerate(rt.state.messages)}
    names: list[int | str] = []
    named: list[Part] = []
    for part in parts:
        position = places.get(id(history[part.position]))
        if part.kind == "result":
            names.append(part.key.partition(":")[2])
            named.append(part)
        elif part.kind == "message" and position is not None:
            names.append(position)
            named.append(part._replace(position=position))
    if not names:
        return "The request passes without a message that a layer added or rewrote."
    how = how_to_leave_out(_stored_id(rt), names)
    return f"The request passes without {described(named)}. To go on, {how}; or use another model."


async def give_up(rt: Runtime, error: ProviderError) -> ProviderError:
    """Withdraw the new prompt of a request that will never pass, and add the ways out."""
    if error.retryable or error.kind not in ("bad_request", "context_overflow"):
        return error
    withdrawn = await _withdraw_prompts(rt, len(rt.state.messages), keep_replies=True)
    if withdrawn:
        rt.emit(Diagnostic("input_withdrawn", f"The model refused the last prompt: {error}"))
    messages = rt.state.messages
    if not messages:
        return error
    advice = ["The new prompt was withdrawn, and nothing else has changed."] if withdrawn else []
    if error.kind == "context_overflow":
        position = longest(messages)
        how = how_to_leave_out(_stored_id(rt), [position])
        advice.append(
            "To make room, give the agent a ContextEngine or a model with a larger window. "
            f"The longest message is number {position}; to leave it out, {how}."
        )
    elif error.content_policy:
        advice.append(_if_an_earlier_message(rt))
    elif not isinstance(error.__cause__, ProviderError):  # no culprit was found
        advice.append(
            "Check the prompt, the settings, the tools and the model's name, and send again. "
            "If an earlier message is the cause, the next refusal names it."
        )
    return with_advice(error, " ".join(advice)) if advice else error


async def after_refusal(rt: Runtime, replied_at: int) -> None:
    """Withdraw the prompt that a model has declined to answer, and its reply, and say why."""
    details = rt.state.stop_details
    why = f"The model refused to answer: {dumps(details)}." if details else "The model refused."
    if await _withdraw_prompts(rt, replied_at, keep_replies=False):
        why += " The prompt is left out of later requests."
    rt.emit(Diagnostic("refusal", f"{why} {_if_an_earlier_message(rt)}".strip()))


def _if_an_earlier_message(rt: Runtime) -> str:
    if not rt.state.messages:
        return ""
    how = how_to_leave_out(_stored_id(rt), ["NUMBER"]).replace("'NUMBER'", "NUMBER")
    return f"If an earlier message is the cause, {how}."


async def _withdraw_prompts(rt: Runtime, end: int, *, keep_replies: bool) -> bool:
    """Take back the user's messages that lead up to position `end`. Say if there were any."""
    messages = rt.state.messages
    prompts = [at for at in new_prompts(messages[:end]) if messages[at] in rt.state.heard]
    if not prompts and not keep_replies:
        return False
    start = prompts[0] if prompts else end
    kept = tuple(it for it in messages[start:end] if isinstance(it, UserMessage) and it.synthetic)
    await rt.log.append(Withdrawn(Splice(start, len(messages), kept)))
    return bool(prompts)


def _stored_id(rt: Runtime) -> str | None:
    return None if rt.config.checkpointer is None else rt.order.session_id

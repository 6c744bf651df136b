"""Keeping a session going after a model has refused a request. `refusals.py` finds the cause."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import replace

from lite_agent.core.errors import CodecError, ProviderError
from lite_agent.core.events import Delta, Diagnostic, Event
from lite_agent.core.history import History
from lite_agent.core.log.entries import Edited, Omitted, Withdrawn
from lite_agent.core.log.writer import RunLog
from lite_agent.core.messages import Message, UserMessage
from lite_agent.core.model import ModelResponse, TurnRequest
from lite_agent.core.model_call.omissions import Part, leaving_out, new_prompts, parts_of, without
from lite_agent.core.model_call.refusals import (
    Search,
    described,
    how_to_leave_out,
    is_invalid_request,
    longest,
    with_advice,
)
from lite_agent.core.values import Splice
from lite_agent.foundation.jsonform import dumps

_Attempt = Callable[[TurnRequest], Awaitable[ModelResponse]]
_HeldReply = tuple[ModelResponse | CodecError, list[Delta]]


def _is_prompt(message: Message) -> bool:
    return isinstance(message, UserMessage) and not message.synthetic


class RefusalRecovery:
    """`session_id` is the one that errors name in their advice; None if it is not stored."""

    def __init__(self, log: RunLog, emit: Callable[[Event], None], session_id: str | None) -> None:
        self._log = log
        self._emit = emit
        self._session_id = session_id
        self._searched_messages = False  # the last search left out whole messages too

    async def ask_with_less(self, request: TurnRequest, attempt: _Attempt) -> ModelResponse:
        """Ask without what the model is known to refuse. If it still refuses, find out why."""
        model, history = request.model.model, request.messages
        omitted = self._log.state.omitted.get(model, frozenset())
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
                return await attempt(
                    replace(request, messages=messages, sink=deltas.append)
                ), deltas
            except CodecError as unreadable:  # the request passed all the same
                return unreadable, deltas

        search = Search(history, omitted, probe)
        self._searched_messages = not self._only_the_prompt_is_new(model)
        await search.run(whole_messages=self._searched_messages)
        parts = search.culprits + search.unproven
        if search.reply is None:
            raise refusal
        if not search.is_cure:
            raise with_advice(refusal, self._blame(history, search.culprits or parts)) from refusal

        await self._log.append(Omitted(model, tuple(part.key for part in parts), str(refusal)))
        news = f"{model} is not sent {described(parts)}, which it refused: {refusal}"
        self._emit(Diagnostic("parts_omitted", news))
        reply, deltas = search.reply
        for delta in deltas:
            request.sink(delta)
        if isinstance(reply, CodecError):
            raise reply
        return reply

    def _only_the_prompt_is_new(self, model: str) -> bool:
        """Whether this model took the rest just before. A search of that is not worth its cost."""
        state = self._log.state
        return (
            state.last_model == model and not state.rejections and bool(new_prompts(state.messages))
        )

    def _blame(self, history: History, parts: list[Part]) -> str:
        """Name the culprits by their places in the conversation, which layers may have added to."""
        places = {id(message): at for at, message in enumerate(self._log.state.messages)}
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
        how = how_to_leave_out(self._session_id, names)
        return (
            f"The request passes without {described(named)}. To go on, {how}; or use another model."
        )

    async def give_up(self, error: ProviderError) -> ProviderError:
        """Withdraw the new prompt of a request that will never pass, and add the ways out."""
        if error.retryable or error.kind not in ("bad_request", "context_overflow"):
            return error
        withdrawn = await self._withdraw_prompts(len(self._log.state.messages), keep_replies=True)
        if withdrawn:
            self._emit(Diagnostic("input_withdrawn", f"The model refused the last prompt: {error}"))
        messages = self._log.state.messages
        if not messages:
            return error
        advice = (
            ["The new prompt was withdrawn, and nothing else has changed."] if withdrawn else []
        )
        if error.kind == "context_overflow":
            position = longest(messages)
            how = how_to_leave_out(self._session_id, [position])
            advice.append(
                "To make room, give the agent a ContextEngine or a model with a larger window. "
                f"The longest message is number {position}; to leave it out, {how}."
            )
        elif error.content_policy:
            advice.append(self._if_an_earlier_message())
        elif not isinstance(error.__cause__, ProviderError):  # no culprit was found
            advice.append("Check the prompt, the settings, the tools and the model's name.")
            if not self._searched_messages:
                advice.append("If an earlier message is the cause, the next refusal names it.")
        return with_advice(error, " ".join(advice)) if advice else error

    async def after_refusal(self, replied_at: int) -> None:
        """Withdraw the prompt that a model has declined to answer, and its reply, and say why."""
        details = self._log.state.stop_details
        why = f"The model refused to answer: {dumps(details)}." if details else "The model refused."
        if await self._withdraw_prompts(replied_at, keep_replies=False):
            why += " The prompt is left out of later requests."
        elif await self._leave_out_last_task():
            why += " The prompt, and the calls that it led to, are left out of later requests."
        self._emit(Diagnostic("refusal", f"{why} {self._if_an_earlier_message()}".strip()))

    async def _leave_out_last_task(self) -> bool:
        """After calls, put a note in the prompt's place. Their results stay, for other models."""
        state = self._log.state
        prompts = (at for at, it in enumerate(state.messages) if _is_prompt(it))
        start = max(prompts, default=None)
        if start is None or state.last_model is None:
            return False
        parts = (it for it in parts_of(state.messages) if it.position > start)
        keys = tuple(it.key for it in parts if it.kind in ("message", "result"))
        edit = Edited(leaving_out(state.messages, [start]), "left_out")
        await self._log.append(edit, Omitted(state.last_model, keys, "refusal"))
        return True

    def _if_an_earlier_message(self) -> str:
        if not self._log.state.messages:
            return ""
        how = how_to_leave_out(self._session_id, ["NUMBER"]).replace("'NUMBER'", "NUMBER")
        return f"If an earlier message is the cause, {how}."

    async def _withdraw_prompts(self, end: int, *, keep_replies: bool) -> bool:
        """Take back the user's messages that lead up to position `end`. Say if there were any."""
        messages = self._log.state.messages
        prompts = [
            at for at in new_prompts(messages[:end]) if messages[at] in self._log.state.unaccepted
        ]
        if not prompts and not keep_replies:
            return False
        start = prompts[0] if prompts else end
        kept = tuple(
            it for it in messages[start:end] if isinstance(it, UserMessage) and it.synthetic
        )
        await self._log.append(Withdrawn(Splice(start, len(messages), kept)))
        return bool(prompts)

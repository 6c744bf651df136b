"""Hypothesis strategies for conversations and scripts."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from lite_agent.strategies.extras import require_extra

require_extra("testing", "hypothesis")

from hypothesis import strategies as st

from lite_agent.core import (
    AssistantMessage,
    AssistantPart,
    History,
    Image,
    Message,
    ProviderError,
    Reasoning,
    Text,
    Tool,
    ToolCall,
    ToolMessage,
    ToolResult,
    UserMessage,
)
from lite_agent.strategies import tool as as_tool
from lite_agent.testing.fake import ScriptItem
from lite_agent.testing.schema_values import SCALARS, TEXTS, values_for

__all__ = ["histories", "scripts"]

_IDS = ("call_", "toolu_01", "functions.search:", "x" * 60)
_PICTURE = Image("data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEAAAAALAAAAAABAAEAAAIBAAA=")

_words = TEXTS.filter(str.strip)
_arguments = st.dictionaries(
    st.sampled_from(["a", "path", "é"]), SCALARS | st.lists(SCALARS, max_size=2), max_size=2
)
_content = st.builds(Text, _words) | st.just(_PICTURE)
_prompts = st.lists(_content, min_size=1, max_size=2).map(UserMessage.of)


def histories(*, max_turns: int = 6, paired: bool = True) -> st.SearchStrategy[History]:
    """Conversations that a provider can be asked to continue, from several vendors.

    They hold parallel calls, awkward ids and text, reasoning, images, and empty and failed results.
    Without `paired`, messages may also be lost, repeated or moved, as in a user's `history=`.
    """
    whole = _histories(max_turns)
    return whole if paired else whole.flatmap(_damaged)


def scripts(
    tools: Iterable[Tool | Callable[..., Any]] = (), *, max_turns: int = 5, faults: bool = False
) -> st.SearchStrategy[list[ScriptItem]]:
    """Scripts for a `FakeProvider`: up to `max_turns` replies with calls, and then an answer.

    Arguments follow each schema's types, choices and bounds, but not its patterns. With `faults`
    there are also cut and wrong arguments, unknown tools, repeated ids and retryable errors.
    """
    calls = []
    for given in tools:
        tool = given if isinstance(given, Tool) else as_tool(given)
        arguments = values_for(tool.schema)
        calls.append(st.builds(ToolCall, st.just(""), st.just(tool.name), arguments))
    turns: list[st.SearchStrategy[Any]] = []
    if calls:
        call = st.one_of(calls)
        call = call | call.flatmap(_spoiled) if faults else call
        lead = st.lists(_words | st.builds(Reasoning, _words), max_size=2)
        turns.append(st.builds(list.__add__, lead, st.lists(call, min_size=1, max_size=3)))
    if faults:
        kinds = st.sampled_from(["overloaded", "rate_limit", "network", "cut_stream"])
        turns.append(st.builds(ProviderError, st.just("A scripted failure."), kinds))
    before = st.lists(st.one_of(turns), max_size=max_turns) if turns else st.just([])
    return st.builds(lambda replies, answer: [*replies, answer], before, _words)


@st.composite
def _histories(draw: st.DrawFn, max_turns: int) -> History:
    messages: list[Message] = [draw(_prompts)]
    for turn in range(draw(st.integers(0, max_turns))):
        parts: list[AssistantPart] = []
        if draw(st.booleans()):
            parts.append(Reasoning(draw(TEXTS), {"signature": f"signed-{turn}"}))
        calls = [
            ToolCall(f"{draw(st.sampled_from(_IDS))}{turn}_{number}", "search", draw(_arguments))
            for number in range(draw(st.integers(0, 3)))
        ]
        if not calls or draw(st.booleans()):
            parts.append(Text(draw(_words)))
        origin = draw(st.sampled_from(["", "vendor-a", "vendor-b"]))
        messages.append(AssistantMessage((*parts, *calls), origin))
        if calls:
            content = st.lists(_content, max_size=2).map(tuple)
            results = [
                ToolResult(it.id, it.name, draw(content), draw(st.booleans())) for it in calls
            ]
            messages.append(ToolMessage(tuple(results)))
        if not calls or draw(st.booleans()):
            messages.append(draw(_prompts))
    return History(messages)


@st.composite
def _damaged(draw: st.DrawFn, history: History) -> History:
    messages = list(history)
    for _ in range(draw(st.integers(1, 3))):
        if messages:
            message = messages.pop(draw(st.integers(0, len(messages) - 1)))
            for _ in range(draw(st.integers(0, 2))):
                messages.insert(draw(st.integers(0, len(messages))), message)
    return History(messages)


def _spoiled(call: ToolCall) -> st.SearchStrategy[ToolCall]:
    return st.one_of(
        st.just(replace(call, arguments={}, malformed='{"path": "a.t')),
        st.just(replace(call, name="no_such_tool")),
        st.just(replace(call, id="call_0")),
        _arguments.map(lambda arguments: replace(call, arguments=arguments)),
    )

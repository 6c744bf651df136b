"""Hypothesis strategies for conversations and scripts. They need the `hypothesis` package."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from lite_agent.core import (
    AssistantMessage,
    AssistantPart,
    ConfigError,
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

try:
    from hypothesis import strategies as st
except ImportError as error:
    raise ImportError(f"{__name__} needs Hypothesis: pip install hypothesis") from error

__all__ = ["histories", "scripts"]

_AWKWARD = ("naïve 日本語 🙂", "a\u2028b", "a\r\nb", "nul\0", '"quoted" \\', "<tool_call>", " x ")
_IDS = ("call_", "toolu_01", "functions.search:", "x" * 60)
_DEEPEST = 3
_PICTURE = Image("data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEAAAAALAAAAAABAAEAAAIBAAA=")

_texts = st.text(max_size=20) | st.sampled_from(_AWKWARD)
_words = _texts.filter(str.strip)
_scalars = st.none() | st.booleans() | st.integers(-1000, 1000) | _texts
_arguments = st.dictionaries(
    st.sampled_from(["a", "path", "é"]), _scalars | st.lists(_scalars, max_size=2), max_size=2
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
        arguments = _values(tool.schema, tool.schema, 0)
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
            parts.append(Reasoning(draw(_texts), {"signature": f"signed-{turn}"}))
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


def _values(schema: Any, root: Mapping[str, Any], depth: int) -> st.SearchStrategy[Any]:
    """Values for a JSON schema. Past `_DEEPEST`, only what the schema requires."""
    if not isinstance(schema, Mapping):
        return _scalars
    if depth > 10 * _DEEPEST:
        raise ConfigError("A tool's schema requires itself, so no arguments fit it.")
    if "$ref" in schema:
        target: Any = root
        for step in schema["$ref"].split("/")[1:]:
            target = target[step]
        return _values(target, root, depth + 1)
    if "const" in schema or "enum" in schema:
        return st.sampled_from(schema.get("enum") or [schema["const"]])
    kind = schema.get("type")
    choices = schema.get("anyOf") or schema.get("oneOf")
    if choices := [{**schema, "type": it} for it in kind] if isinstance(kind, list) else choices:
        flat = [choice for choice in choices if "$ref" not in choice] if depth > _DEEPEST else []
        return st.one_of([_values(choice, root, depth) for choice in flat or choices])
    if kind == "object":
        required, optional = {}, {}
        for name, inner in schema.get("properties", {}).items():
            if name in schema.get("required", ()):
                required[name] = _values(inner, root, depth + 1)
            elif depth <= _DEEPEST:
                optional[name] = _values(inner, root, depth + 1)
        return st.fixed_dictionaries(required, optional=optional)
    if kind != "array":
        return _simple_values(schema)
    if "prefixItems" in schema:
        return st.tuples(*[_values(it, root, depth + 1) for it in schema["prefixItems"]]).map(list)
    least = schema.get("minItems", 0)
    if depth > _DEEPEST and not least:
        return st.builds(list)
    return st.lists(
        _values(schema.get("items"), root, depth + 1),
        min_size=least,
        max_size=schema.get("maxItems", least + 3),
        unique_by=repr if schema.get("uniqueItems") else None,
    )


def _simple_values(schema: Mapping[str, Any]) -> st.SearchStrategy[Any]:
    kind = schema.get("type")
    above, below = schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum")
    low, high = schema.get("minimum", above), schema.get("maximum", below)
    if kind in ("integer", "number"):
        numbers: st.SearchStrategy[Any] = st.floats(
            low, high, allow_nan=False, allow_infinity=False
        )
        if kind == "integer":
            numbers = st.integers(low and -int(-low // 1), high and int(high // 1))
        return numbers.filter(lambda number: number not in (above, below))
    if kind == "string":
        formats: dict[str, st.SearchStrategy[Any]] = {
            "date": st.dates(),
            "date-time": st.datetimes().map(lambda moment: f"{moment.isoformat()}Z"),
            "uuid": st.uuids(),
        }
        if schema.get("format") in formats:
            return formats[schema["format"]].map(str)
        if "minLength" in schema or "maxLength" in schema:
            return st.text(min_size=schema.get("minLength", 0), max_size=schema.get("maxLength"))
        return _texts
    return st.booleans() if kind == "boolean" else st.none() if kind == "null" else _scalars

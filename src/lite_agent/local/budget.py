"""Leaving room for the conversation in a small window."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from lite_agent.core import History, ModelRequest, ProviderError, ToolCallCodec, UserMessage
from lite_agent.local.checks import Findings
from lite_agent.local.provider import PinnedProvider
from lite_agent.sdk import WorkspaceAgent
from lite_agent.sdk.prompt import system_prompt
from lite_agent.strategies.compactors.tokens import estimate_tokens, json_tokens, text_tokens

_AIM, _MOST = 1 / 3, 1 / 2
"""The shares of a window that the system prompt and the tools should take, and may take."""

_BATTERIES = ("tasks", "subagents", "background", "ask_user")
_SPARE_TOOLS = ("delete_file", "glob", "grep", "edit_file")
_FIX = (
    "Give the server a longer context, offer fewer tools with allowed_tools=, or shorten the "
    "system prompt and AGENTS.md."
)


async def fit_to_window(
    build: Callable[..., WorkspaceAgent[Any, Any]],
    options: Mapping[str, Any],
    providers: Sequence[PinnedProvider],
    codec: ToolCallCodec,
    found: Findings,
) -> WorkspaceAgent[Any, Any]:
    """The agent with as many of the built-in tools as leave room in each model's window."""
    everything: list[str] = []
    for lighter in _smaller_tool_sets(options):
        agent = build(**lighter)
        names = [it.name for it in agent.tools]
        everything = everything or names
        request = _empty_request(agent, options, codec)
        sizes = [(await _size(it, request), it.window or 1) for it in providers]
        size, window = max(sizes, key=lambda it: it[0] / it[1])
        if size <= window * _AIM:
            break
    taken = f"The system prompt and the tools take {size:,} of {window:,} tokens"
    if size > window * _MOST:
        found.fail("window", f"{taken}, which is over half.", _FIX)
    if left_out := [name for name in everything if name not in names]:
        found.warn("window", f"{taken}. To leave room, these are left out: {', '.join(left_out)}.")
    found.holds("window", f"{taken}.")
    return agent


def _smaller_tool_sets(options: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """What the user asked for by name stays."""
    lighter = dict(options)
    yield lighter
    if options.get("allowed_tools") is not None:
        return
    for battery in _BATTERIES:
        is_used = battery == "subagents" and (options.get("agents") or options.get("models"))
        if battery not in options and not is_used:
            yield (lighter := lighter | {battery: False})
    own = {it.name for it in options["tools"]}
    for name in _SPARE_TOOLS:
        if name not in own:
            barred = [*lighter.get("disallowed_tools", ()), name]
            yield (lighter := lighter | {"disallowed_tools": barred})


def _empty_request(
    agent: WorkspaceAgent[Any, Any], options: Mapping[str, Any], codec: ToolCallCodec
) -> ModelRequest:
    system = options.get("system")
    if not isinstance(system, str):  # a function needs a run, so the usual prompt stands in
        system = system_prompt(agent.workdir, agent.model.model)
    system += options.get("append_system", "")
    request = ModelRequest(
        system=system, tools=agent.tools, messages=History([UserMessage.of(".")])
    )
    return codec.encode(request)


async def _size(provider: PinnedProvider, request: ModelRequest) -> int:
    tools = sum(10 + json_tokens([it.name, it.description, it.schema]) for it in request.tools)
    estimate = text_tokens(request.system) + tools + estimate_tokens(request.messages)
    with suppress(ProviderError):
        return await provider.count_tokens(request) or estimate
    return estimate

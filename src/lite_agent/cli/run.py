"""Send one prompt to an agent, and print its answer."""

from __future__ import annotations

import argparse
import io
import os
import sys
from contextlib import closing, redirect_stdout
from functools import partial
from typing import TYPE_CHECKING, Any

from lite_agent.cli.defaults import default_model, user_name
from lite_agent.cli.display import JSONDisplay, TextDisplay
from lite_agent.cli.references import load
from lite_agent.cli.storage import add_store_option, open_store
from lite_agent.cli.terminal import Exit, wake_on_signals
from lite_agent.cli.transcript import pending_line
from lite_agent.core import Answer, Approve, ConfigError, Decision, Deny, StopReason

if TYPE_CHECKING:
    from lite_agent import Agent, Run, RunResult

_UNFINISHED: dict[StopReason, str] = {
    "max_turns": "The run reached its limit of turns.",
    "max_tokens": "The reply was cut off at the model's limit of tokens.",
    "refusal": "The model refused to answer.",
    "budget": "The run spent its budget.",
    "aborted": "The run was aborted.",
    "suspended": "The run is suspended: a call waits for a decision.",
}


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add("prompt", metavar="PROMPT", nargs="?", help="what to ask; - reads it from standard input")
    add(
        "--model",
        metavar="PROVIDER:MODEL",
        help="default: $LITE_AGENT_MODEL, or the hosted model whose API key is set, "
        "or a small model run in-process",
    )
    add("--base-url", metavar="URL", help="where the model is served")
    add("--system", metavar="TEXT", help="the system prompt")
    add(
        "--tool",
        metavar="MODULE:NAME",
        action="append",
        help="a tool, a function or a list of them, found from this directory; may be repeated",
    )
    add("--max-turns", metavar="N", type=int, help="how often the model may reply; default: 50")
    add("--agent", metavar="MODULE:NAME", help="run this Agent, in place of the options above")
    add("--json", action="store_true", help="print each event as a line of JSON")
    add("--session", metavar="ID", help="keep the conversation; with no PROMPT, continue it")
    add_store_option(parser)
    decide = partial(add, action="append", default=[])
    decide("--approve", metavar="ID", help="approve a pending call of the session")
    decide("--deny", metavar="ID", help="refuse a pending call")
    decide("--answer", metavar="ID=TEXT", help="answer a pending question")


def execute(options: argparse.Namespace) -> Exit:
    """Run the agent, and say by the exit code how the run ended."""
    import anyio

    decisions = _decisions(options)
    if options.session is None and (options.prompt is None or options.store or decisions):
        raise ConfigError("Give a PROMPT. To continue, decide or store a session, add --session.")
    prompt = None if options.prompt is None else _prompt(options.prompt)
    display = JSONDisplay(sys.stdout) if options.json else TextDisplay(sys.stdout, sys.stderr)
    with closing(display), redirect_stdout(sys.stderr):  # what a tool prints is not the answer
        agent = _own_agent(options) if options.agent else _new_agent(options)
        if options.store or (options.session is not None and agent.checkpointer is None):
            agent = agent.variant(middleware=agent.middleware, checkpointer=open_store(options))
        run = agent.run(prompt, session_id=options.session, decisions=decisions)
        result = anyio.run(_watch, agent, run, display)
        display.conclude(result)
    if result.stop_reason != "stop":
        print(f"lite-agent: {_UNFINISHED[result.stop_reason]}", file=sys.stderr)
        for pending in result.pending:
            print(pending_line(pending), file=sys.stderr)
        return Exit.SUSPENDED if result.stop_reason == "suspended" else Exit.UNFINISHED
    return Exit.OK


async def _watch(
    agent: Agent[Any, Any], run: Run[Any], display: JSONDisplay | TextDisplay
) -> RunResult[Any]:
    wake_on_signals()
    async with agent, run:
        async for event in run:
            display.show(event)
        return await run.result()


def _decisions(options: argparse.Namespace) -> dict[str, Decision]:
    given: list[tuple[str, Decision]] = [(id, Approve(by=user_name())) for id in options.approve]
    given += [(id, Deny(by=user_name())) for id in options.deny]
    for answer in options.answer:
        id, has_text, text = answer.partition("=")
        if not has_text:
            raise ConfigError(f"--answer takes ID=TEXT, not {answer!r}.")
        given.append((id, Answer(text, by=user_name())))
    if len(dict(given)) < len(given):
        raise ConfigError("A pending call was given two decisions.")
    return dict(given)


def _prompt(argument: str) -> str:
    prompt = argument
    if argument == "-":
        try:
            prompt = io.TextIOWrapper(io.BytesIO(sys.stdin.buffer.read()), "utf-8-sig").read()
        except UnicodeDecodeError as error:
            raise ConfigError(f"Standard input is not UTF-8 text: {error}.") from error
    if not prompt.strip():
        raise ConfigError("The prompt is empty.")
    return prompt


def _own_agent(options: argparse.Namespace) -> Agent[Any, Any]:
    from lite_agent import Agent

    for name in ("model", "base_url", "system", "tool", "max_turns"):
        if getattr(options, name) is not None:
            flag = "--" + name.replace("_", "-")
            raise ConfigError(f"--agent runs an agent as it was built, so it takes no {flag}.")
    agent = load(options.agent)
    if not isinstance(agent, Agent):
        raise ConfigError(f"{options.agent} is a {type(agent).__name__}, not an Agent.")
    return agent


def _new_agent(options: argparse.Namespace) -> Agent[Any, Any]:
    from lite_agent import Agent
    from lite_agent.middleware import Retry
    from lite_agent.strategies import resolve_model

    if options.max_turns is not None and options.max_turns < 1:
        raise ConfigError(f"--max-turns must be at least 1, not {options.max_turns}.")
    tools: list[Any] = []
    for reference in options.tool or ():
        found = load(reference)
        tools += found if isinstance(found, list | tuple) else [found]
    return Agent(
        resolve_model(_model(options), base_url=options.base_url),
        system=options.system or "",
        tools=tools,
        middleware=[Retry()],
        max_turns=options.max_turns or 50,
    )


def _model(options: argparse.Namespace) -> str:
    model: str | None = os.environ.get("LITE_AGENT_MODEL") or None
    if options.model is not None:
        model = options.model
    if model is None and options.base_url:
        # A guess would send a vendor's key to a server that may not be the vendor's.
        raise ConfigError("--base-url needs --model too, such as --model llama.cpp:NAME.")
    if model is None:
        model = default_model()
        print(f"model: {model}", file=sys.stderr)
    return model

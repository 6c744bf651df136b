"""What a line does: it is a slash command, or a prompt."""

from __future__ import annotations

import argparse
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import copy
from difflib import get_close_matches
from typing import Any

from lite_agent.cli.building import Ask, coding_agent
from lite_agent.cli.endings import resume_instructions, without_password
from lite_agent.cli.repl.view import View, format_usage
from lite_agent.cli.terminal import one_line
from lite_agent.core import (
    ConfigError,
    Event,
    LiteAgentError,
    SessionNotFoundError,
    SessionState,
    ToolCall,
    dumps,
)
from lite_agent.sdk import UndoError, WorkspaceAgent
from lite_agent.sdk.gate import HARMLESS
from lite_agent.strategies.policies.rule import FILE_TOOLS

COMMANDS = {
    "/sessions": ("[N] [all]", "List the last 20 sessions here, or N."),
    "/resume": ("[ID]", "Go on with a session, or the last."),
    "/clear": ("", "Begin a new session."),
    "/delete": ("ID", "Delete a session for good."),
    "/compact": ("[INSTRUCTIONS]", "Summarise the older conversation."),
    "/rewind": ("[N [files|conversation] [force]]", "List prompts, or go back before one."),
    "/model": ("[PROVIDER:MODEL [URL|default]]", "Show the model, or change it."),
    "/usage": ("", "Show what the session has used."),
    "/help": ("", "Show this."),
    "/exit": ("", "Leave, as Ctrl-D does."),
}
"""Each command's arguments and meaning. `Conversation` has a method for each, such as `_clear`."""
_ALIASES = {"/quit": "/exit", "/?": "/help", "/": "/help"}
_KEYS = "Enter sends, Alt-Enter adds a line, and ESC or Ctrl-C interrupts the agent."
_NOTHING_LASTS = {*FILE_TOOLS, *HARMLESS, "ask_user"} - {"agent", "task_create", "task_update"}
_COMMAND = re.compile(r"(/[A-Za-z?]*)(?:\s+(.*))?", re.DOTALL)  # `/etc/hosts is...` is a prompt


class Conversation:
    """The agent and its current session. No other session has anything running."""

    def __init__(
        self,
        agent: WorkspaceAgent[Any, str],
        options: argparse.Namespace,
        view: View,
        listener: Callable[[Event], object],
        ask: Ask | None,
    ) -> None:
        self._options = options
        self._view = view
        self._listener = listener
        self._ask = ask
        self.agent = agent
        self.agent.subscribe(listener)
        self.is_over = False

    async def begin(self) -> None:
        """Say where we are, and take up the session that was asked for."""
        self._view.note(one_line(f"{self._options.model} in {self.agent.workdir}"))
        self._view.note(f"Session {one_line(self.agent.session_id)}. /help lists the commands.")
        if self._options.session is not None and (state := await self.agent.state()).head:
            await self._switch_to(state)

    async def handle(self, line: str) -> None:
        """Carry out a line."""
        while woken := self.agent.live_run(self.agent.session_id):
            await woken.result()
        if not (found := _COMMAND.fullmatch(line.strip())):
            return await self._send(line)
        name, argument = found[1].lower(), found[2] or ""
        name = _ALIASES.get(name, name)
        if name not in COMMANDS:
            hint = "".join(f" Did you mean {it}?" for it in get_close_matches(name, COMMANDS, 1))
            raise ConfigError(f"There is no command {name}.{hint} /help lists them.")
        if argument and not COMMANDS[name][0]:
            raise _usage_error(name)
        command: Callable[[str], Awaitable[None]] = getattr(self, f"_{name[1:]}")
        return await command(argument)

    async def _send(self, prompt: str | None) -> None:
        result = await self.agent.send(prompt, on_pending="close")
        if result.pending:
            for line in resume_instructions(self._options, result.session_id, result.pending):
                self._view.note(line)
            self._view.note("A new prompt drops the calls that wait.")

    async def _switch_to(self, state: SessionState) -> None:
        self._view.say(f"Resumed {state.session_id}: {len(state.messages)} messages.")
        replies = [it.text for it in state.messages if it.role == "assistant" and it.text]
        if replies and self._ask:
            self._view.reply(replies[-1])
        if state.pending:
            await self._send(None)

    async def _sessions(self, argument: str) -> None:
        if not (found := re.fullmatch(r"(\d{1,9})?\s*(all)?", argument, re.IGNORECASE)):
            raise _usage_error("/sessions")
        listing = self.agent.sessions.list if found[2] else self.agent.list_sessions
        stored = await listing(limit=int(found[1] or 20))
        for info in stored:
            mark = "*" if info.id == self.agent.session_id else " "
            when = f"{info.updated_at.astimezone():%Y-%m-%d %H:%M}"
            self._view.say(f"{mark} {info.id}  {when}  {await self._title(info.id)}")
        if not stored:
            self._view.say("There are no stored sessions.")

    async def _title(self, session_id: str) -> str:
        with suppress(LiteAgentError):
            checkpoints = await self.agent.sessions.checkpoints(session_id)
            return one_line(checkpoints[0].prompt.text, 40) if checkpoints else ""
        return "(cannot be read)"

    async def _resume(self, session_id: str) -> None:
        current = self.agent.session_id
        if not session_id:
            others = [it.id for it in await self.agent.list_sessions(2) if it.id != current]
            if not others:
                raise SessionNotFoundError("There is no other session to resume.")
            session_id = others[0]
        state = await self.agent.resume(session_id)
        if session_id != current:
            await self.agent.aclose()  # ends the old session's jobs; the agent reopens on use
        await self._switch_to(state)

    async def _clear(self, argument: str) -> None:
        await self.agent.aclose()
        self._view.say(f"New session {self.agent.clear()}.")

    async def _delete(self, session_id: str) -> None:
        if not session_id:
            raise _usage_error("/delete")
        if session_id not in [it.id for it in await self.agent.sessions.list(session_id)]:
            raise SessionNotFoundError(f"There is no session {session_id!r}; see /sessions.")
        was_current = session_id == self.agent.session_id
        await self.agent.delete_session(session_id)
        new = f" New session {self.agent.session_id}." if was_current else ""
        self._view.say(f"Deleted {session_id}.{new}")

    async def _compact(self, instructions: str) -> None:
        before = (await self.agent.state()).messages
        if not before or (await self.agent.compact(instructions)).messages == before:
            self._view.say("Nothing was compacted.")

    async def _rewind(self, argument: str) -> None:
        checkpoints = {str(n): it for n, it in enumerate(await self.agent.checkpoints(), 1)}
        if not checkpoints:
            raise ConfigError("This session has no prompt to go back before.")
        if not argument:
            for number, it in checkpoints.items():
                self._view.say(f"{number:>3}. {one_line(it.prompt.text, 70)}")
            return self._view.say(
                "/rewind N goes back to before that prompt, and undoes file edits."
            )
        number, *words = argument.lower().split()
        parts = set(words) - {"force"} or {"files", "conversation"}
        if not parts <= {"files", "conversation"}:
            raise _usage_error("/rewind")
        if number not in checkpoints:
            raise ConfigError(f"/rewind takes a number from 1 to {len(checkpoints)}.")
        lasting = await self._lasting_calls_after(checkpoints[number].entry)
        try:
            paths = await self.agent.restore(
                checkpoints[number],
                conversation="conversation" in parts,
                files="files" in parts,
                force="force" in words,
            )
        except UndoError as error:
            raise ConfigError(f"{error} Add `force` or `conversation` to the command.") from error
        if "conversation" in parts:
            self._view.say(f"Rewound the conversation to before prompt {number}.")
        for path in paths:
            self._view.say(f"Restored {path}.")
        if not paths:
            self._view.say("No file was restored.")
        for call in lasting if "files" in parts else ():
            self._view.say(f"Not undone: {one_line(f'{call.name} {dumps(call.arguments)}', 80)}")
        if "files" in parts:
            self._view.say("Only the file tools' changes are undone, not those of commands.")
        return None

    async def _lasting_calls_after(self, entry: int) -> list[ToolCall]:
        """The conversation's later calls whose effects, if they had any, have no undo."""
        then = await self.agent.sessions.state(self.agent.session_id, entry)
        earlier = {it.id for it in _calls(then)}
        later = (it for it in _calls(await self.agent.state()) if it.id not in earlier)
        return [it for it in later if it.name not in _NOTHING_LASTS]

    async def _model(self, argument: str) -> None:
        if argument:
            options = copy(self._options)
            options.model, *address = argument.split()
            if len(address) > 1:
                raise _usage_error("/model")
            if address:
                options.base_url = "" if address == ["default"] else address[0]
            options.session = self.agent.session_id
            new = await coding_agent(options, self._ask)
            old, self.agent = self.agent, new
            self._options = options
            self.agent.subscribe(self._listener)
            await old.aclose()
        url = self._options.base_url
        place = f" at {without_password(url)}" if url else ""
        self._view.say(f"Model: {self._options.model}{place}")

    async def _usage(self, argument: str) -> None:
        usage = (await self.agent.state()).usage
        self._view.say(f"{format_usage(usage)}, in {usage.model_calls:,} model calls.")

    async def _help(self, argument: str) -> None:
        for name, (arguments, meaning) in COMMANDS.items():
            usage = f"{name} {arguments}"
            self._view.say(f"{usage:<40}  {meaning}")
        self._view.say(_KEYS)

    async def _exit(self, argument: str) -> None:
        self.is_over = True


def _calls(state: SessionState) -> list[ToolCall]:
    return [call for it in state.messages if it.role == "assistant" for call in it.calls]


def _usage_error(name: str) -> ConfigError:
    return ConfigError(f"Use it as: {name} {COMMANDS[name][0]}".rstrip())

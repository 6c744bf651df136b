"""`create_agent`: the batteries, put together."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, Literal

from lite_agent.core import (
    ApprovalHandler,
    Checkpointer,
    ConfigError,
    Context,
    InputHandler,
    ModelProvider,
    ModelSettings,
    PermissionPolicy,
    Sandbox,
    Tool,
    ToolCallCodec,
)
from lite_agent.core.events import Diagnostic
from lite_agent.core.hooks import resolved
from lite_agent.middleware import ContextEngine, Permission, Retry
from lite_agent.sdk.background import Background
from lite_agent.sdk.definitions import AgentDefinition, by_name
from lite_agent.sdk.files import Files
from lite_agent.sdk.prompt import system_prompt
from lite_agent.sdk.shell import Shell
from lite_agent.sdk.skills import Skills
from lite_agent.sdk.stored import Origin, places_of
from lite_agent.sdk.subagents import GENERAL, Subagents
from lite_agent.sdk.tasks import Tasks, default_path
from lite_agent.strategies import (
    CallbackHandler,
    FileCheckpointer,
    LayeredPolicy,
    NoSandbox,
    Rule,
    SandboxSettings,
    ask_user,
    platform_sandbox,
)
from lite_agent.strategies.home import PROJECT_FOLDER, home

HARMLESS = (
    *("read_file", "glob", "grep", "load_skill", "read_spilled", "agent", "bash_output"),
    *("kill_background", "task_create", "task_update", "task_get", "task_list"),
)
"""The built-in tools that run unasked. What a subagent calls is judged in its turn."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """What `create_agent` takes, but for what it hands to `Agent` as it is."""

    workdir: str | os.PathLike[str] = "."
    system: str | Callable[[Context[Any]], Any] | None = None
    append_system: str = ""
    allowed_tools: Sequence[str] | None = None
    disallowed_tools: Sequence[str] = ()
    permission: PermissionPolicy | Permission | Literal[False] | None = None
    rules: Sequence[Rule] = ()
    on_approval: ApprovalHandler | Callable[..., Any] | None = None
    on_question: InputHandler | Callable[..., Any] | None = None
    sandbox: Sandbox | SandboxSettings | Literal[False, "degrade"] | None = None
    checkpointer: Checkpointer | Literal[False] | None = None
    middleware: Iterable[object] = ()
    codec: ToolCallCodec | None = None
    settings: ModelSettings | None = None
    agents: Iterable[AgentDefinition] = ()
    models: Mapping[str, ModelProvider | str] = field(default_factory=dict)
    named_models: bool = True
    retry: Retry | bool = True
    context: ContextEngine | bool = True
    files: Files | bool = True
    skills: Skills | bool = True
    tasks: Tasks | bool = True
    shell: bool = True
    background: bool = True
    subagents: bool = True
    ask_user: bool = True


class Assembly:
    """The parts that options ask for."""

    def __init__(self, model: ModelProvider, own_tools: Sequence[Tool], options: Options) -> None:
        self.workdir = workdir = Path(options.workdir).expanduser().resolve()
        if not workdir.is_dir():
            raise ConfigError(f"workdir= must be a folder, and {workdir} is not.")
        self._options, self._model = options, model
        self._seen: set[str] = set()
        folders = [home(), workdir / PROJECT_FOLDER]

        self.checkpointer = _checkpointer(options.checkpointer)
        stored = [it for it in places_of(self.checkpointer) if not workdir.is_relative_to(it)]
        inside = [it for it in stored if it.is_relative_to(workdir)]
        self.files = _part(options.files, lambda: Files(workdir, protect=inside))
        context = _part(options.context, ContextEngine)
        self.background = Background() if options.background else None
        skills = _part(options.skills, lambda: Skills(*[it / "skills" for it in folders]))
        tasks = _part(options.tasks, lambda: Tasks(default_path(workdir)))
        shell = None
        if options.shell:
            shell = Shell(workdir, self._sandbox(), background=self.background, private=stored)

        own_names = {it.name for it in own_tools}  # a tool of the user's replaces a built-in one
        batteries = [it for it in (self.files, shell, self.background, skills, tasks) if it]
        built_in = [tool for battery in batteries for tool in battery.tools]
        built_in += [ask_user(_handler(options.on_question))] if options.ask_user else []
        self.tools = self._kept([*(it for it in built_in if it.name not in own_names), *own_tools])
        names = {it.name for it in self.tools}

        for_models = [context, _part(options.retry, Retry)]
        for_models = [skills if "load_skill" in names else None, *for_models]
        notices: list[str] = []
        self._subagents = None
        if options.subagents and "agent" not in own_names:
            found, notices = by_name(*[it / "agents" for it in folders])
            self._subagents = self._delegation(found, for_models)
            self.tools += self._kept(self._subagents.tools)
        self._check_lists()

        self.middleware = [
            layer
            for layer in (
                _Notices(notices, self._subagents),
                Origin(workdir),
                self.background,
                *options.middleware,
                *for_models,
                tasks if "task_list" in names else None,
                self._gate(own_tools),
            )
            if layer is not None
        ]

    async def system(self, ctx: Context[Any]) -> str:
        """The system prompt, read anew for each run."""
        given = self._options.system
        if given is None:
            text = system_prompt(self.workdir, self._model.model)
        else:
            text = given if isinstance(given, str) else await resolved(given(ctx))
        delegates = given is None and self._subagents and self._kept(self._subagents.tools)
        kinds = self._subagents.prompt if self._subagents and delegates else ""
        return "\n\n".join(filter(None, [text, kinds, self._options.append_system]))

    def _sandbox(self) -> Sandbox:
        given, default = self._options.sandbox, SandboxSettings(workdir=self.workdir)
        if given is False:
            return NoSandbox(default)
        if given is None or given == "degrade":
            return platform_sandbox(default, degrade=given is not None)
        if isinstance(given, SandboxSettings):
            return platform_sandbox(given)
        if isinstance(given, str) or not hasattr(given, "confine"):
            raise ConfigError(f'sandbox= takes a sandbox, settings, "degrade" or False: {given!r}.')
        return given

    def _delegation(
        self, found: Mapping[str, AgentDefinition | None], layers: list[Any]
    ) -> Subagents:
        options = self._options
        return Subagents(
            self._model,
            self.tools,
            definitions=[*filter(None, found.values()), *options.agents],
            general_purpose=GENERAL not in found,  # a broken file may have meant to restrict it
            models=options.models,
            named_models=options.named_models,
            system=partial(system_prompt, self.workdir, self._model.model),
            middleware=[layer for layer in layers if layer is not None],
            codec=options.codec,
            settings=options.settings,
            background=self.background,
        )

    def _gate(self, own_tools: Sequence[Tool]) -> Permission | None:
        given, handler = self._options.permission, self._options.on_approval
        if self._options.rules and given is not None:
            raise ConfigError(
                "rules= adds to the default policy, so it cannot go with permission=."
            )
        if given is False:
            return None
        if given is None:
            own = {it.name: it.traits.security for it in own_tools}
            safe = [name for name, it in own.items() if it is None or it.effects == "none"]
            allowed = [*(name for name in HARMLESS if name not in own), *safe]
            rules = [Rule("allow", name, id=f"built-in:{name}") for name in allowed]
            rules += self._options.rules
            return Permission(LayeredPolicy(self.workdir, rules=rules), handler=handler)
        # An operator's files hold under any policy; with this default they can only tighten it.
        files = LayeredPolicy(self.workdir, default="allow")
        if not isinstance(given, Permission):
            return Permission(given, files, handler=handler)
        return Permission(
            given.policy,
            files,
            handler=handler or given.handler,
            expires_in=given.expires_in,
            dry_run=given.dry_run,
        )

    def _kept(self, tools: Iterable[Tool]) -> list[Tool]:
        allowed, barred = self._options.allowed_tools, self._options.disallowed_tools
        if isinstance(allowed, str) or isinstance(barred, str):
            raise ConfigError("allowed_tools= and disallowed_tools= take lists of names or globs.")
        kept = []
        for tool in tools:
            self._seen.add(tool.name)
            matches = partial(fnmatchcase, tool.name)
            if (allowed is None or any(map(matches, allowed))) and not any(map(matches, barred)):
                kept.append(tool)
        return kept

    def _check_lists(self) -> None:
        """A misspelt name in a disallow list would leave the tool on."""
        built_in = {*HARMLESS, "bash", "write_file", "edit_file", "delete_file", "ask_user"}
        for name in (*(self._options.allowed_tools or ()), *self._options.disallowed_tools):
            if name not in self._seen | built_in and not set(name) & set("*?["):
                raise ConfigError(f"There is no tool {name!r}: {', '.join(sorted(self._seen))}.")


@dataclass(frozen=True, slots=True)
class _Notices:
    """Tells each run of the agent files that could not be read, and closes the subagents."""

    messages: Sequence[str]
    subagents: Subagents | None

    def before_agent(self, ctx: Context[Any]) -> None:
        for message in self.messages:
            ctx.publish(Diagnostic("broken_agent", message))

    async def aclose(self) -> None:
        if self.subagents:
            await self.subagents.aclose()


def _part(given: Any, default: Callable[[], Any]) -> Any:
    """A battery that is on by default, off, or the caller's own."""
    return default() if given is True else None if given is False else given


def _checkpointer(given: Checkpointer | Literal[False] | None) -> Checkpointer | None:
    if given is None:
        return FileCheckpointer(home() / "sessions")
    return None if given is False else given


def _handler(given: Any) -> InputHandler | None:
    handler: InputHandler | None = given
    return handler if given is None or hasattr(given, "answer") else CallbackHandler(given)

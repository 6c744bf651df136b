"""The `bash` tool."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lite_agent.core import (
    Command,
    ConfigError,
    Sandbox,
    Security,
    Text,
    Tool,
    ToolContext,
    ToolError,
    ToolResult,
)
from lite_agent.sdk.background import Background, Job, Status
from lite_agent.sdk.files.secrets import SECRETS, Secrets
from lite_agent.sdk.files.workspace import StrPath
from lite_agent.sdk.numbers import require_counts, require_seconds
from lite_agent.strategies import (
    CommandResult,
    NoSandbox,
    SandboxError,
    SandboxSettings,
    platform_sandbox,
    run_command,
    tool,
)
from lite_agent.strategies.home import PROJECT_FOLDER, RECORDS, home

_LONGEST = 3600


class Shell:
    """Runs the model's commands in `workdir`, confined by `sandbox`: by default the platform's.

    Whatever the sandbox allows, the agent's rule files and git's hooks stay read-only. With
    `background`, a command can be detached. `private` names files and folders, from `workdir`,
    that can be neither read nor changed. Gates ask about a command that names one of `secrets`.
    """

    def __init__(
        self,
        workdir: StrPath = ".",
        sandbox: Sandbox | None = None,
        *,
        timeout: float = 120,
        max_output: int = 30_000,
        background: Background | None = None,
        private: StrPath | Iterable[StrPath] = (),
        secrets: Iterable[str] = SECRETS,
    ) -> None:
        require_seconds(timeout=timeout)
        require_counts(1, max_output=max_output)
        self._workdir = Path(workdir).expanduser().resolve()
        if not self._workdir.is_dir():
            raise ConfigError(f"The workdir {os.fspath(workdir)!r} is not a folder.")
        places = [private] if isinstance(private, str | os.PathLike) else private
        self._private = [(self._workdir / Path(it).expanduser()).resolve() for it in places]
        self._sandbox = sandbox or platform_sandbox(SandboxSettings(workdir=self._workdir))
        self._timeout = timeout
        self._max_output = max_output
        self._background = background
        settings = getattr(self._sandbox, "settings", None)
        offline = isinstance(settings, SandboxSettings) and not settings.allow_domains
        confined = offline and not isinstance(self._sandbox, NoSandbox)
        security = Security(
            network="none" if confined else "any",
            filesystem="any",
            effects="workspace" if confined else "external",
        )
        function = self._bash if background is None else self._bash_or_detach
        self.tools: list[Tool] = [tool(function, name="bash", security=security)]
        vars(self.tools[0])["asks"] = Secrets(str(self._workdir), secrets).asks_about_command

    async def run(
        self, ctx: ToolContext[Any], command: str, timeout: float | None = None
    ) -> CommandResult:
        """Run a command line to its end, or for `timeout` seconds."""
        _check_timeout(timeout)
        try:
            return await run_command(
                self._guarded(),
                self._command(command),
                ctx=ctx,
                timeout=timeout or self._timeout,
                max_output=self._max_output,
            )
        except SandboxError as error:
            raise ToolError(f"The command did not run. {error}") from error

    async def _bash(
        self, ctx: ToolContext[Any], command: str, timeout: float | None = None
    ) -> object:
        """Run a bash command line in the workspace, and get its output.

        Each call is a new shell with no input. The middle of long output is left out.

        Args:
            command: The command line.
            timeout: Seconds until it is killed, if it needs more than usual.
        """
        result = await self.run(ctx, command, timeout)
        if result.timed_out:
            ending = f"[timed out after {timeout or self._timeout:g} s, and was killed]"
        elif result.exit_code:
            ending = f"[exit code {result.exit_code}]"
        else:
            return result.output
        text = f"{result.output.rstrip()}\n{ending}".lstrip("\n")
        return ToolResult("", "bash", (Text(text),), is_error=True)

    async def _bash_or_detach(
        self,
        ctx: ToolContext[Any],
        command: str,
        timeout: float | None = None,
        background: bool = False,
    ) -> object:
        """Run a bash command line in the workspace, and get its output.

        Each call is a new shell with no input. The middle of long output is left out.

        Args:
            command: The command line.
            timeout: Seconds until it is killed, if it needs more than usual.
            background: Go on while it runs, with no time limit; you are told when it ends.
        """
        if not background or self._background is None:
            return await self._bash(ctx, command, timeout)
        _check_timeout(timeout)

        async def work(job: Job) -> tuple[Status, str]:
            result = await run_command(
                self._guarded(),
                self._command(command),
                ctx=ctx,
                timeout=timeout,
                max_output=1,
                on_output=job.output.write,
            )
            ending = "[timed out]" if result.timed_out else f"[exit code {result.exit_code}]"
            return "failed" if result.exit_code or result.timed_out else "completed", ending

        job = await self._background._start(ctx, command, work)
        return f"It runs in the background, as {job.id}."

    def _command(self, line: str) -> Command:
        return Command((shutil.which("bash") or "bash", "-c", "--", line), str(self._workdir))

    def _guarded(self) -> Sandbox:
        if not hasattr(self._sandbox, "denying"):
            return self._sandbox
        guarded: Sandbox = self._sandbox.denying(read=self._unreadable(), write=self._read_only())
        return guarded

    def _read_only(self) -> list[Path]:
        """The places that decide what the agent may do, or that git takes programs from."""
        git = [self._workdir / ".git" / name for name in ("hooks", "config")]
        managed = os.environ.get("LITE_AGENT_MANAGED_PERMISSIONS")
        own = [home().resolve(), *([Path(managed).resolve()] if managed else [])]
        places = [self._workdir / PROJECT_FOLDER, *filter(Path.exists, git)]
        places += [it for it in own if it.exists() or it.is_relative_to(self._workdir)]
        return [it for it in places if not self._workdir.is_relative_to(it)]

    def _unreadable(self) -> list[Path]:
        places = [*self._private, *(home().resolve() / it for it in RECORDS)]
        return [it for it in places if it.exists() and not self._workdir.is_relative_to(it)]


def _check_timeout(timeout: float | None) -> None:
    if timeout is not None and not 0 < timeout <= _LONGEST:
        raise ToolError(f"timeout is from 1 to {_LONGEST} seconds.")

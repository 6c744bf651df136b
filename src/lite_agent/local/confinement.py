"""What the model may do: the sandbox, the policy, and what tools must declare."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lite_agent.core import (
    Context,
    ModelResponse,
    NextModelCall,
    NextToolCall,
    Sandbox,
    Security,
    Tool,
    ToolCall,
    ToolContext,
    ToolError,
    ToolOutcome,
    TurnRequest,
    is_tool,
)
from lite_agent.core.events import Diagnostic
from lite_agent.local.checks import Check, Findings, invariant_error
from lite_agent.local.provider import PinnedProvider
from lite_agent.sdk.gate import HARMLESS
from lite_agent.strategies import (
    LayeredPolicy,
    Rule,
    SandboxSettings,
    platform_sandbox,
    run_command,
)

_LIMITS: dict[str, Any] = {"cpu_seconds": 600, "memory_bytes": 4 * 2**30, "max_processes": 2048}
_DECLARE = (
    'Declare it with @tool(security=Security(network="none" or "loopback", filesystem=..., '
    "effects=...)), or leave it out."
)


def sandbox_settings(given: object, workdir: Path) -> SandboxSettings:
    """The user's settings, with a default for each limit that they leave open."""
    if given is None:
        given = SandboxSettings(workdir=workdir, allow_read=[])
    if not isinstance(given, SandboxSettings):
        detail = f"The platform's sandbox is mandatory, and {given!r} would take its place."
        raise invariant_error("sandbox", detail, "Leave sandbox= or LITE_AGENT_SANDBOX out.")
    if given.allow_domains:
        detail = f"The settings open the network to {', '.join(given.allow_domains)}."
        raise invariant_error("sandbox", detail, "Leave allow_domains out.")
    if given.workdir != workdir:
        detail = f"The settings are for {given.workdir}, and the workspace is {workdir}."
        raise invariant_error("sandbox", detail, "Give SandboxSettings the same workdir=.")
    return replace(given, **{name: getattr(given, name) or it for name, it in _LIMITS.items()})


async def working_sandbox(settings: SandboxSettings, found: Findings) -> Sandbox:
    """The platform's sandbox, once it has run a command."""
    sandbox = platform_sandbox(settings)
    result = await run_command(sandbox, [shutil.which("bash") or "bash", "-c", ":"], timeout=30)
    if result.exit_code or result.timed_out:
        detail = f"bash does not run in it (exit code {result.exit_code}): {result.output.strip()}"
        raise invariant_error(
            "sandbox", detail, "Raise the limits, or add bash's folder to allow_read."
        )
    limits = ", ".join(f"{name} {getattr(settings, name):,}" for name in _LIMITS)
    detail = f"{type(sandbox).__name__} works, with no network and {limits}."
    if lax := sandbox.unenforced_limits:
        found.warn("sandbox", f"{detail} For this user, the system ignores {' and '.join(lax)}.")
    found.holds("sandbox", detail)
    return sandbox


def strict_policy(workdir: Path, rules: Sequence[Rule], tools: Sequence[Tool]) -> LayeredPolicy:
    """Denies all but reading and the agent's own bookkeeping, unless a rule or a file opens it."""
    own = {it.name for it in tools}
    harmless = [Rule("allow", name, id=f"built-in:{name}") for name in HARMLESS if name not in own]
    return LayeredPolicy(workdir, rules=[*harmless, *rules], default="deny")


def declared_tools(given: Sequence[Any], found: Findings) -> list[Tool]:
    """Those of the user's tools that may be used. Any other breaks an invariant."""
    tools = []
    for tool in given:
        if fault := _fault(tool):
            found.fail("tool-security", fault, _DECLARE)
        elif tool.traits.internal:
            detail = f"The tool {tool.name!r} is internal, so no gate would judge it."
            found.fail(
                "deny-by-default", detail, "Leave internal=True out, and allow it by a rule."
            )
        else:
            tools.append(tool)
            if tool.traits.security.filesystem == "any":
                detail = f"The tool {tool.name!r} is not sandboxed, and may reach any file."
                found.warn("out-of-reach", detail)
    found.holds("tool-security", f"Tools of yours: {len(tools)}, none beyond loopback.")
    return tools


def _fault(tool: Any) -> str | None:
    security = getattr(tool.traits, "security", None) if is_tool(tool) else None
    name = tool.name if is_tool(tool) else getattr(tool, "__name__", tool)
    if not isinstance(security, Security):
        return f"The tool {name!r} does not declare what it can reach."
    if security.network not in ("none", "loopback"):
        return f"The tool {name!r} declares the network {security.network!r}."
    return None


class Strict:
    """Stands inside the user's layers, which can swap a turn's model or bring tools of their own.

    It also tells the first run of the start-up's warnings.
    """

    outlasts_handoff = True

    def __init__(self) -> None:
        self.warnings: list[Check] = []

    def before_agent(self, ctx: Context[Any]) -> None:
        """Tell of the warnings, once."""
        warnings, self.warnings = self.warnings, []
        for it in warnings:
            ctx.publish(Diagnostic("local_warning", f"{it.name}: {it.detail}"))

    async def wrap_model_call(
        self, ctx: Context[Any], request: TurnRequest, call_next: NextModelCall
    ) -> ModelResponse:
        """Fail the run rather than call a model that was not checked."""
        if not isinstance(request.model, PinnedProvider):
            detail = f"A layer sent the turn to {request.model.model!r}, which was not checked."
            raise invariant_error("loopback", detail, "Take that layer out.")
        return await call_next(request)

    async def wrap_tool_call(
        self, ctx: ToolContext[Any], call: ToolCall, call_next: NextToolCall
    ) -> ToolOutcome:
        """Refuse a tool that the start-up would have refused."""
        if not ctx.tool.traits.internal and (fault := _fault(ctx.tool)):
            raise ToolError(f"The call did not run, by the invariant 'tool-security'. {fault}")
        return await call_next(call)

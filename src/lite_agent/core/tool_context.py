"""`ctx` for one tool call: for the tool, and for the layers and policies around it."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from lite_agent.core.asking import ask, denial
from lite_agent.core.context import Context, Deps
from lite_agent.core.decisions import Answer, Approve, Decision, Deny, Pending
from lite_agent.core.events import ToolProgress
from lite_agent.core.frame import Frame, fingerprint
from lite_agent.core.hooks import ToolOutcome, layer_name
from lite_agent.core.jsonform import digest, jsonable
from lite_agent.core.messages import ToolCall, ToolResult
from lite_agent.core.protocols import ApprovalHandler, InputHandler, Tool
from lite_agent.core.replica import random_id

if TYPE_CHECKING:
    from lite_agent.core.runtime import Runtime


class ToolContext(Context[Deps]):
    """A `Context` that knows its call. A tool gets it by a parameter of this type."""

    __slots__ = ("_frame", "_layer", "_made")

    def __init__(self, runtime: Runtime, frame: Frame, layer: int | None = None) -> None:
        super().__init__(runtime, frame.agent_id)
        self._frame = frame
        self._layer = layer  # whose context this is: a layer's, by position, or the tool's
        self._made: dict[str, int] = {}

    def _key(self, request: str) -> str:
        """What finds a request in the log: who made it, what it was, and the how-manieth time."""
        if self._layer is not None:
            request = f"{layer_name(self._rt.config.hooks.wrap_tool_call, self._layer)}:{request}"
        self._made[request] = self._made.get(request, 0) + 1
        return f"{request}.{self._made[request]}"

    @property
    def tool(self) -> Tool:
        """The tool that is called."""
        return self._frame.tool

    @property
    def tool_call(self) -> ToolCall:
        """The call, as it was made."""
        return self._frame.record.call

    @property
    def parent_id(self) -> str | None:
        """The id of the call whose tool made this one; None if the model did."""
        return self._frame.record.parent_id

    @property
    def agent_id(self) -> str | None:
        """The subagent whose call this is; None for this agent's own."""
        return self._agent_id

    @property
    def idempotency_key(self) -> str:
        """The same whenever this call is entered, in any process, and for no other call."""
        return digest([self._frame.turn_id, self.tool_call.id])

    @property
    def calls_made(self) -> list[tuple[ToolCall, ToolResult | None]]:
        """The calls that this tool has made, also before it was entered again, in that order."""
        return [(child.call, child.result) for child in self._frame.record.children]

    @property
    def approval(self) -> Approve | None:
        """The decision that the last `request_approval` for this call got."""
        return self._frame.approval

    @property
    def can_suspend(self) -> bool:
        """Whether this call can wait: the log is kept, and every tool it is in is resumable."""
        if isinstance(self._frame.outcome, ToolResult):
            return False  # the tool has run, and a wait would lose its result
        frame: Frame | None = self._frame
        while frame is not None:
            if frame.running and not frame.tool.traits.resumable:
                return False
            frame = frame.parent
        return self._rt.config.checkpointer is not None

    def progress(self, message: str, fraction: float | None = None) -> None:
        """Tell the run's readers how far the tool is. The model does not see this."""
        self.publish(ToolProgress(self.tool_call, message, fraction))

    def finish(self, output: object) -> None:
        """Make this the agent's output. If the call succeeds, the run ends after this turn."""
        self._frame.answer = (jsonable(output),)

    async def call(
        self,
        tool: Tool | str,
        arguments: Mapping[str, Any] | None = None,
        /,
        *,
        key: str | None = None,
        agent_id: str | None = None,
    ) -> ToolOutcome:
        """Call a tool, or one of this turn's by name, through the whole onion.

        If this gives a `Pending`, return it. When the tool is entered again, a call that it has
        made before is answered from the log. Calls are matched by their arguments and occurrence,
        or by `key`. With `agent_id`, the call is a subagent's, which reports on it itself.
        """
        import lite_agent.core.calls as calls  # calls make contexts, which make calls

        return await calls.call_from(self, tool, arguments or {}, key, agent_id)

    def validate(self, call: ToolCall) -> ToolCall:
        """The call with the arguments that the tool would get, as JSON; or `ToolError`."""
        return self._frame.shown(self._frame.validate(call, self._rt.offered))

    def seal(self, call: ToolCall) -> ToolCall:
        """Validate a call, and have the kernel refuse it if an inner layer changes it."""
        validated = self._frame.validate(call, self._rt.offered)
        self._frame.seals.append(validated)
        return self._frame.shown(validated)

    async def request_approval(
        self,
        call: ToolCall,
        reason: str = "",
        *,
        handler: ApprovalHandler | None = None,
        expires_in: float | None = None,
    ) -> ToolCall | Pending:
        """For layers: return the approved call, sealed and perhaps edited, or a `Pending`.

        A refusal raises `ToolError`, which the model gets as the call's result.
        """
        call = self.validate(call)
        pending = Pending(random_id(16), "approval", call, reason, (), _expiry(expires_in))
        key = self._key(fingerprint(call.name, call.arguments))
        match await ask(self, key, pending, handler.approve if handler else None):
            case Pending() as waiting:
                return waiting
            case Deny() as deny:
                raise denial(call.name, deny, ran=self._frame.outcome is not None)
            case Approve(arguments=edited) as approval:
                self._frame.approval = approval
                call = call if edited is None else replace(call, arguments=edited)
        return self.seal(call)

    async def request_input(
        self,
        prompt: str,
        options: Iterable[str] = (),
        *,
        handler: InputHandler | None = None,
        expires_in: float | None = None,
    ) -> Answer | Deny | Pending:
        """Ask the user a question. If this gives a `Pending`, return it."""
        choices = tuple(map(str, options))
        expiry = _expiry(expires_in)
        pending = Pending(random_id(16), "input", self.tool_call, prompt, choices, expiry)
        key = self._key(digest([prompt, choices]))
        outcome = await ask(self, key, pending, handler.answer if handler else None)
        assert not isinstance(outcome, Approve), "a question is never approved"
        return outcome

    async def escalate(self, pending: Pending) -> Decision | Pending:
        """Have this run's caller decide what a subagent waits for."""
        return await ask(self, pending.id, pending, None, quiet=True)


def _expiry(seconds: float | None) -> float | None:
    return None if seconds is None else time.time() + seconds

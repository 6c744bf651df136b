"""What a run knows of its model call while the layers are at work on it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from lite_agent.core.events import Delta, Event, TextDelta
from lite_agent.core.messages import AssistantMessage
from lite_agent.core.model import TurnRequest
from lite_agent.core.protocols import Tool


@dataclass(slots=True)
class Turn:
    """One pass through the model onion, which may call models many times or never."""

    emit: Callable[[Event], None]
    open: bool = True
    attempts: int = 0
    streamed: list[str] = field(default_factory=list)
    deepest: TurnRequest | None = None
    replies: list[tuple[AssistantMessage, Mapping[str, Tool]]] = field(default_factory=list)

    def show(self, delta: Delta) -> None:
        """The outermost sink. What comes after the reply is dropped."""
        if self.open:
            if type(delta) is TextDelta:
                self.streamed.append(delta.text)
            self.emit(delta)

    def offered_for(self, message: AssistantMessage) -> Mapping[str, Tool] | None:
        """The tools of the attempt that a reply came from; None if no model was asked."""
        if len(self.replies) > 1:
            for reply, offered in self.replies:
                if reply is message:
                    return offered
            ids = {call.id for call in message.calls}
            for reply, offered in reversed(self.replies):
                if any(call.id in ids for call in reply.calls):
                    return offered
        return self.replies[-1][1] if self.replies else None

"""`Agent`: the kernel with its defaults."""

from typing import TYPE_CHECKING

from lite_agent.lazy import on_first_use

if TYPE_CHECKING:
    from lite_agent.agent.agent import Agent
    from lite_agent.agent.follower import Follower
    from lite_agent.agent.handoffs import Handoff
    from lite_agent.agent.output.structured import Structured
    from lite_agent.agent.sessions import Checkpoint, Sessions
    from lite_agent.agent.summaries import SessionSummary

__all__ = ["Agent", "Checkpoint", "Follower", "Handoff", "SessionSummary", "Sessions", "Structured"]

if not TYPE_CHECKING:
    __getattr__ = on_first_use(
        __name__,
        {
            "agent": ["Agent"],
            "follower": ["Follower"],
            "handoffs": ["Handoff"],
            "output.structured": ["Structured"],
            "sessions": ["Checkpoint", "Sessions"],
            "summaries": ["SessionSummary"],
        },
    )

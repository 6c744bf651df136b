"""`Agent`: the kernel with its defaults."""

from lite_agent.agent.agent import Agent
from lite_agent.agent.follower import Follower
from lite_agent.agent.handoffs import Handoff
from lite_agent.agent.sessions import Checkpoint, Sessions
from lite_agent.agent.summaries import SessionSummary

__all__ = ["Agent", "Checkpoint", "Follower", "Handoff", "SessionSummary", "Sessions"]

"""`Agent`: the kernel with its defaults."""

from lite_agent.agent.agent import Agent
from lite_agent.agent.follower import Follower
from lite_agent.agent.sessions import Checkpoint, Sessions

__all__ = ["Agent", "Checkpoint", "Follower", "Sessions"]

"""`Agent`: the kernel with its defaults."""

from lite_agent.agent.agent import Agent
from lite_agent.agent.follower import Follower
from lite_agent.agent.sessions import Checkpoint, Sessions
from lite_agent.agent.subagent_log import SubagentLog

__all__ = ["Agent", "Checkpoint", "Follower", "Sessions", "SubagentLog"]

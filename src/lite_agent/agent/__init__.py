"""`Agent`: the kernel with its defaults."""

from lite_agent.agent.agent import Agent

__all__ = ["Agent"]

"""Code mode: the model writes a program, and every call in it is gated, logged and resumable."""

from lite_agent.codemode.capability import Capability

__all__ = ["Capability"]

"""The error of sandboxes."""

from lite_agent.core import LiteAgentError


class SandboxError(LiteAgentError):
    """A command could not be confined or started. It did not run."""

"""Keeping a conversation inside its model's window."""

from lite_agent.middleware.context.compaction import Compaction
from lite_agent.middleware.context.engine import ContextEngine
from lite_agent.middleware.context.pins import pin, unpin

__all__ = ["Compaction", "ContextEngine", "pin", "unpin"]

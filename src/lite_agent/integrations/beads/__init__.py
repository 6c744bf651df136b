"""Beads, the issue tracker, as the store of a task list. It needs the `bd` program."""

from lite_agent.integrations.beads.store import Beads

__all__ = ["Beads"]

"""The coding agent on a model of this machine, behind invariants that are checked at the start."""

from lite_agent.local.checks import Check, InvariantError
from lite_agent.local.create import create_local_agent, diagnose
from lite_agent.local.presets import LocalModel

__all__ = ["Check", "InvariantError", "LocalModel", "create_local_agent", "diagnose"]

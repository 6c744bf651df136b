"""Merging the files and the tasks of agents that worked apart, with Loro's CRDTs."""

from lite_agent.strategies.extras import require_extra

require_extra("loro", "loro")

from lite_agent.integrations.loro.replica import Replica  # noqa: E402
from lite_agent.integrations.loro.report import Conflict, MergeError, Report, Skipped  # noqa: E402

__all__ = ["Conflict", "MergeError", "Replica", "Report", "Skipped"]

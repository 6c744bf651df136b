"""Agents on a fleet of Temporal workers: `agent_worker` runs them, and a `Fleet` talks to them."""

from lite_agent.strategies.extras import require_extra

require_extra("temporal", "temporalio")

from lite_agent.integrations.temporal.fleet import Fleet  # noqa: E402
from lite_agent.integrations.temporal.outcome import Outcome  # noqa: E402
from lite_agent.integrations.temporal.worker import agent_worker  # noqa: E402

__all__ = ["Fleet", "Outcome", "agent_worker"]

"""E2B: code mode's programs, files, shell and browser, in a cloud sandbox for each session."""

from lite_agent.strategies.extras import require_extra

require_extra("e2b", "e2b")

from lite_agent.integrations.e2b.cloud import E2B  # noqa: E402

__all__ = ["E2B"]

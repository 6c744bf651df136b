"""Serving an agent to web clients, in the AG-UI protocol over server-sent events."""

from lite_agent.strategies.extras import require_extra

require_extra("agui", "ag_ui", "starlette")

from lite_agent.integrations.agui.access import Caller  # noqa: E402
from lite_agent.integrations.agui.app import AgentApp  # noqa: E402
from lite_agent.integrations.agui.frontend import client_state, set_client_state  # noqa: E402

__all__ = ["AgentApp", "Caller", "client_state", "set_client_state"]

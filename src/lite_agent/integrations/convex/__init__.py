"""A Convex deployment as a gateway's service, a `db` and a sink. Needs the `convex` extra."""

from lite_agent.strategies.extras import require_extra

require_extra("convex", "convex")

from lite_agent.integrations.convex.deployment import Convex  # noqa: E402
from lite_agent.integrations.convex.functions import ConvexBackend, convex_service  # noqa: E402
from lite_agent.integrations.convex.sink import ConvexSink  # noqa: E402

__all__ = ["Convex", "ConvexBackend", "ConvexSink", "convex_service"]

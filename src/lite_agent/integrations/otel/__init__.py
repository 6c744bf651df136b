"""Traces and metrics, in OpenTelemetry's conventions for generative AI. Needs the `otel` extra."""

from lite_agent.strategies.extras import require_extra

require_extra("otel", "opentelemetry")

from lite_agent.integrations.otel.layer import Telemetry  # noqa: E402

__all__ = ["Telemetry"]

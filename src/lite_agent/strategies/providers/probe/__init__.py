"""Finds out what a live endpoint supports, by trying it."""

from lite_agent.strategies.providers.probe.trials import EndpointReport, probe

__all__ = ["EndpointReport", "probe"]

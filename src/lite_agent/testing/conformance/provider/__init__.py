"""The provider's suite. Importing a module of rules adds them, so the order here is theirs."""

# isort: off
from lite_agent.testing.conformance.provider.bench import SUITE
from lite_agent.testing.conformance.provider import replies, calls, requests, reasoning
from lite_agent.testing.conformance.provider import streams, errors, lifetimes

__all__ = ["SUITE", "calls", "errors", "lifetimes", "reasoning", "replies", "requests", "streams"]

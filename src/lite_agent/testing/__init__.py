"""Fakes for tests."""

from lite_agent.strategies.providers.guard import allow_model_calls, forbid_model_calls
from lite_agent.testing.conformance import check_conformance, conformance_tests
from lite_agent.testing.fake import FakeProvider, call
from lite_agent.testing.replay import RecordingProvider, ReplayError, ReplayProvider
from lite_agent.testing.request_rules import check_request
from lite_agent.testing.server import ScriptedServer
from lite_agent.testing.server_script import Fault, RawReply, ReceivedRequest

__all__ = [
    "FakeProvider",
    "Fault",
    "RawReply",
    "ReceivedRequest",
    "RecordingProvider",
    "ReplayError",
    "ReplayProvider",
    "ScriptedServer",
    "allow_model_calls",
    "call",
    "check_conformance",
    "check_request",
    "conformance_tests",
    "forbid_model_calls",
]

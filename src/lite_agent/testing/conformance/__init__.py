"""The conformance kit: checks a strategy against every rule of its contract."""

from lite_agent.testing.conformance.kit.entrances import check_conformance, conformance_tests
from lite_agent.testing.conformance.kit.report import Failure, Report, Result

# The `kit` package, which is not public, shows how a role's suite is written.
__all__ = ["Failure", "Report", "Result", "check_conformance", "conformance_tests"]

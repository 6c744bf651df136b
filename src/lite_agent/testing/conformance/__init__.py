"""The conformance kit: checks a strategy against every rule of its contract.

`lite_agent.testing.conformance.kit` shows how a role's suite is written.
"""

from lite_agent.testing.conformance.kit.entrances import check_conformance, conformance_tests
from lite_agent.testing.conformance.kit.report import Failure, Report, Result

__all__ = ["Failure", "Report", "Result", "check_conformance", "conformance_tests"]

import gc
import signal

import pytest
from hypothesis import HealthCheck, settings

from lite_agent.strategies.extras import MissingExtraError
from tests.components import missing
from tests.postgres import Server, lacking

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# With this much imported, the default would spend a tenth of the suite's time on collections.
gc.set_threshold(10_000)

# A shell's background job has SIGINT ignored, and would hand that down to the tests' processes.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except MissingExtraError as error:
        return missing(str(error))


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(scope="session")
def postgres():
    """A real server. Its `fresh_url()` gives a test a schema of its own."""
    if reason := lacking():
        missing(reason)
    with Server() as server:
        yield server

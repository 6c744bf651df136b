from importlib.util import find_spec

import pytest

from tests.components import missing
from tests.temporal import Server, lacking


def pytest_pycollect_makemodule(module_path, parent):
    if not find_spec("temporalio"):
        return Absent.from_parent(parent, path=module_path)
    return None


class Absent(pytest.Module):
    def collect(self):
        missing("temporalio is not installed")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def temporal():
    if reason := lacking():
        missing(reason)
    # By default a workflow starts once a second at most, and a timer can be a second late.
    hurried = (
        'history.workflowIdReuseMinimalInterval="0s"',
        'history.timerProcessorMaxTimeShift="20ms"',
    )
    with Server(*hurried) as server:
        yield server


@pytest.fixture
async def site(temporal, postgres):
    from tests.integrations.temporal.site import Site

    async with Site(temporal.address, postgres.fresh_url()) as site:
        yield site

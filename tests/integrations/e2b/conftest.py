import os
from importlib.util import find_spec

import pytest

from lite_agent.strategies import BubblewrapSandbox, SandboxError, SandboxSettings
from tests.components import missing
from tests.integrations.e2b.stand_in import StandIn


@pytest.fixture(scope="session")
def E2B():
    if not find_spec("e2b"):
        missing("the e2b extra is not installed")
    from lite_agent.integrations.e2b import E2B

    return E2B


@pytest.fixture(scope="session")
def stand_in(E2B, tmp_path_factory):
    folder = tmp_path_factory.mktemp("e2b")
    try:
        BubblewrapSandbox(SandboxSettings(workdir=folder)).check()
    except SandboxError as error:
        missing(str(error))
    with StandIn(folder) as server:
        yield server
        server.shutdown()


@pytest.fixture
def service(stand_in, monkeypatch):
    """Every client, in a child process too, finds the stand-in and nothing else."""
    for name in list(os.environ):
        if name.startswith("E2B_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in stand_in.environment.items():
        monkeypatch.setenv(name, value)
    for record in (stand_in.machines, stand_in.builds, stand_in.sent_in):
        record.clear()
    yield stand_in
    for machine in stand_in.running:
        machine.kill()

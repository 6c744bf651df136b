import pytest

from lite_agent.strategies import BubblewrapSandbox, SandboxError, SandboxSettings
from tests.components import missing


@pytest.fixture
def work(tmp_path):
    folder = tmp_path / "work"
    folder.mkdir()
    return folder


@pytest.fixture(scope="session")
def bubblewrap():
    try:
        BubblewrapSandbox().check()
    except SandboxError as error:
        missing(str(error))


@pytest.fixture
def confined(bubblewrap, work):
    def build(resolver=None, **settings):
        return BubblewrapSandbox(SandboxSettings(workdir=work, **settings), resolver=resolver)

    return build

import pytest

from tests.codemode.capabilities.support import Site


@pytest.fixture
def site():
    with Site() as it:
        yield it


@pytest.fixture
def private():
    """A second server, which no allow-list names."""
    with Site() as it:
        it.html("/", "private")
        yield it

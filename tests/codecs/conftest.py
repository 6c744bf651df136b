import pytest


@pytest.fixture
def anyio_backend():
    """Codecs await nothing, so one backend shows all."""
    return "asyncio"

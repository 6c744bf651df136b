import ssl
from importlib.util import find_spec

import pytest

from tests.components import missing

if find_spec("mcp") is None:
    missing("the mcp extra is not installed")

from tests.integrations.mcp.support import Plain


@pytest.fixture(autouse=True)
def one_trust_store(monkeypatch, trust_store):
    """Each HTTP client would read the certificates again, though no test uses TLS."""
    monkeypatch.setattr("httpx2.create_ssl_context", lambda: trust_store)
    monkeypatch.setattr("httpx2._transports.default.create_ssl_context", lambda **_: trust_store)


@pytest.fixture(scope="session")
def trust_store():
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@pytest.fixture
def plain(tmp_path):
    return Plain(tmp_path / "journal")

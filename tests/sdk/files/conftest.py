import pytest

from tests.sdk.files.desk import Desk


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.setenv("LITE_AGENT_HOME", str(tmp_path / "home"))
    (tmp_path / "work").mkdir()
    return Desk(tmp_path / "work")

from importlib.util import find_spec

import pytest

from tests.components import missing

if find_spec("mcp") is None:
    missing("the mcp extra is not installed")

from tests.integrations.mcp.support import Plain


@pytest.fixture
def plain(tmp_path):
    return Plain(tmp_path / "journal")

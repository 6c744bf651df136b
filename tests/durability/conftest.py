from functools import partial

import pytest

from tests.durability import crashes
from tests.durability.processes import BACKENDS


@pytest.fixture(scope="session", autouse=True)
def warm(tmp_path_factory):
    crashes.warm_up(tmp_path_factory.mktemp("warm"))


@pytest.fixture(params=BACKENDS)
def connect(request, tmp_path):
    """Makes a checkpointer on this test's storage, which does not exist yet."""
    if request.param == "postgres":
        return partial(BACKENDS["postgres"], request.getfixturevalue("postgres").fresh_url())
    return partial(BACKENDS[request.param], str(tmp_path / "new" / "sessions"))

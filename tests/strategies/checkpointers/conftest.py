from functools import partial

import pytest

from lite_agent.strategies import (
    FileCheckpointer,
    MemoryCheckpointer,
    PostgresCheckpointer,
    SQLiteCheckpointer,
    StoreCheckpointer,
)
from tests.strategies.checkpointers.doubles import DictStore, Limited


@pytest.fixture(params=["memory", "file", "sqlite", "postgres", "store", "chunked"])
def connect(request, tmp_path):
    """Makes another handle on this test's storage."""
    memory = MemoryCheckpointer()
    if request.param == "postgres":
        return partial(PostgresCheckpointer, request.getfixturevalue("postgres").fresh_url())
    return {
        "memory": lambda: memory,
        "file": partial(FileCheckpointer, tmp_path / "sessions"),
        "sqlite": partial(SQLiteCheckpointer, tmp_path / "sessions.db"),
        "store": partial(StoreCheckpointer, DictStore()),
        "chunked": Limited(memory, 4000, 5, 10_000).chunked,
    }[request.param]


@pytest.fixture
def store(connect):
    return connect()

"""Factories for the checkpointers of this package."""

import os
from functools import cache

from lite_agent import strategies
from tests.conformance.checkpointers.correct import place
from tests.postgres import sql


@cache
def memory(name):
    return strategies.MemoryCheckpointer()


def files(name):
    return strategies.FileCheckpointer(place(name))


def sqlite(name):
    return strategies.SQLiteCheckpointer(place(name))


def chunked(name):
    return strategies.ChunkedCheckpointer(sqlite(name))


@cache
class Shelf:
    def __init__(self, name):
        self.values = {}

    async def load(self, key):
        return self.values.get(key)

    async def save(self, key, value):
        self.values[key] = value


def store(name):
    return strategies.StoreCheckpointer(Shelf(name))


def postgres(name):
    url = os.environ["CHECKPOINTERS_URL"]
    sql(url, f"CREATE SCHEMA IF NOT EXISTS {name}")
    return strategies.PostgresCheckpointer(f"{url}?options=-csearch_path%3D{name}")


def pooled(name):
    url = os.environ["CHECKPOINTERS_URL"]
    if not sql(url, "SELECT 1 FROM pg_database WHERE datname = %s", name):
        sql(url, f"CREATE DATABASE {name}")
    return strategies.PostgresCheckpointer(f"{os.environ['CHECKPOINTERS_POOLER']}/{name}")

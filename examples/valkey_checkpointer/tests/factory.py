import os

from valkey_checkpointer import ValkeyCheckpointer


def open_storage(name):
    url = os.environ.get("VALKEY_URL", "valkey://localhost:6379")
    return ValkeyCheckpointer(url, namespace=name, lease_seconds=0.6)

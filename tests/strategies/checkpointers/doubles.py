from pathlib import Path

from anyio.lowlevel import checkpoint

from lite_agent.strategies import ChunkedCheckpointer
from tests.support import Lockless

GOLDEN = Path(__file__).parent / "golden"
GOLDEN_ID = "Ada/é"
GOLDEN_BATCHES = [['{"say":"héllo, wörld"}'.encode(), b""], ["not JSON\r\u2028".encode()]]
GOLDEN_LOG = [entry for batch in GOLDEN_BATCHES for entry in batch]


async def write_golden(store):
    head = 0
    for batch in GOLDEN_BATCHES:
        head = await store.append(GOLDEN_ID, batch, head)


async def assert_golden(store):
    """The store has the golden session, and can go on with it."""
    assert [it.id for it in await store.sessions()] == [GOLDEN_ID]
    assert await store.append(GOLDEN_ID, [b"more"], 3) == 4
    assert await whole(store, GOLDEN_ID) == [*GOLDEN_LOG, b"more"]


async def whole(store, session_id, after=0):
    log = []
    while page := await store.read(session_id, after + len(log)):
        log += page
    return log


class DictStore(dict):
    async def load(self, key):
        await checkpoint()
        return self.get(key)

    async def save(self, key, value):
        await checkpoint()
        self[key] = value
        await checkpoint()


class Limited(Lockless):
    """A backend that refuses what is over its limits, and lets other tasks in at every append."""

    def __init__(self, inner, entry_bytes, batch_entries, batch_bytes):
        super().__init__(inner)
        self.lock = inner.lock
        self.limits = entry_bytes, batch_entries, batch_bytes

    def chunked(self):
        names = "max_entry_bytes", "max_batch_entries", "max_batch_bytes"
        return ChunkedCheckpointer(self, **dict(zip(names, self.limits, strict=True)))

    async def append(self, session_id, entries, expected_head, /):
        sizes = [len(entry.decode().encode()) for entry in entries]
        needs = max(sizes), len(sizes), sum(sizes)
        assert all(need <= limit for need, limit in zip(needs, self.limits, strict=True))
        await checkpoint()
        return await self.inner.append(session_id, entries, expected_head)

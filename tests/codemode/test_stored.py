"""The golden session has a finished execution with a file, and one that waits for an approval."""

from pathlib import Path

import pytest

from lite_agent import StorageError
from lite_agent.codemode import executions
from lite_agent.strategies import MemoryCheckpointer
from tests.codemode.running import Shop, coder

GOLDEN = Path(__file__).parents[1] / "golden" / "codemode-v1.jsonl"


async def stored(shop, edit=lambda line: line):
    store = MemoryCheckpointer()
    await store.append("s", list(map(edit, GOLDEN.read_bytes().splitlines())), 0)
    return coder(shop.tools, store=store, ask=["pay"])


async def test_version_1_is_listed_and_resumed():
    shop = Shop()
    async with await stored(shop) as agent:
        state = await agent.state("s")
        done, waiting = executions(state)
        assert (done.status, done.files[0].content, waiting.status) == ("ok", b"1,2", "unfinished")
        result = await agent.send(session_id="s", decisions={state.pending[0].id: True})
    if "cannot go on" in result.text:  # another version of Monty does not load the saved state
        from pydantic_monty import __version__

        assert __version__ != "1.7.0" and shop.effects == []
    else:
        assert (result.text, shop.effects) == ("paid", [7])


async def test_a_later_version_is_refused():
    agent = await stored(Shop(), lambda line: line.replace(b'"v":1,"note"', b'"v":2,"note"'))
    with pytest.raises(StorageError, match="version 2"):
        executions(await agent.state("s"))

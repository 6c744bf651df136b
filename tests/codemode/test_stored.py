"""The golden session has a finished execution with a file, and one that waits for an approval."""

from pathlib import Path

import pytest

from lite_agent import StorageError
from lite_agent.codemode import executions
from lite_agent.strategies import MemoryCheckpointer
from tests.codemode.running import Shop, approve, coder, run

GOLDEN = Path(__file__).parents[1] / "golden" / "codemode-v1.jsonl"


async def stored(shop, edit=lambda line: line, golden=GOLDEN):
    store = MemoryCheckpointer()
    await store.append("s", list(map(edit, golden.read_bytes().splitlines())), 0)
    return coder(shop.tools, store=store, ask=["pay"])


@pytest.mark.parametrize("name", ["codemode-v1.jsonl", "codemode-saved-v1.jsonl"])
async def test_version_1_is_listed_and_resumed(name):
    shop = Shop()
    async with await stored(shop, golden=GOLDEN.with_name(name)) as agent:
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


async def test_stored_variables_stay_out_of_memory_and_are_there_after_a_restart():
    shop, store = Shop(), MemoryCheckpointer()
    async with coder(shop.tools, store=store, ask=["pay"]) as agent:
        await run(agent, "import random\nnoise = [random.random() for _ in range(5000)]")
        for _ in range(3):
            await run(agent, "await note(str(len(noise)))")
        waiting = await agent.send("print(await pay(len(noise)))", session_id="s")
        state = await agent.state("s")
    assert len(str([state.entries(kind) for kind in state.kinds])) < 5000
    assert len(executions(state)) == 5
    async with coder(shop.tools, store=store, ask=["pay"]) as agent:
        assert (await approve(agent, waiting)).text == "paid"
    assert shop.effects == ["5000"] * 3 + [5000]

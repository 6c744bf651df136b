"""What a release has stored opens in every later one. Never edit a golden file: add another."""

import json
from pathlib import Path
from typing import get_args

from lite_agent import Document, Image, Reasoning, Sessions, Usage
from lite_agent.core import entries, storedform
from lite_agent.strategies import MemoryCheckpointer
from tests.support import Ask, assert_valid, recorder, results, scripted, texts

GOLDEN = (Path(__file__).parent.parent / "golden" / "session-v1.jsonl").read_bytes()
LINES = GOLDEN.splitlines()[1:]


async def test_a_version_1_session_opens_whole_and_goes_on():
    sessions = Sessions(MemoryCheckpointer())
    state = await sessions.state(await sessions.import_(GOLDEN))
    assert await sessions.export("golden") == GOLDEN
    summary, prompt, reply, answers, *rest = state.messages
    assert (summary.text, summary.synthetic) == ("Summary", True)
    assert prompt.parts[1] == Document("https://example.com/a.pdf", "a.pdf")
    assert reply.parts[0] == Reasoning("hm", {"signature": "s"})
    assert reply.text == "Looking é\u2028\x00\ud800"
    assert answers.parts[0].content[1] == Image.from_bytes(b"png", "image/png")
    assert [it.is_error for it in answers.parts] == [False, False, True, True]
    assert (texts(rest), texts(state.queued)) == (["Note", "Trim", ""], ["Later"])
    assert (state.usage, state.entries("plan")[0]) == (Usage(30, 15, model_calls=3), {"step": 1})

    effect, effects = recorder()
    options = {"tools": [effect], "middleware": [Ask("effect")]}
    agent = scripted("a", "b", checkpointer=sessions.checkpointer, **options)
    result = await agent.send(session_id="golden", decisions={state.pending[0].id: True})
    assert (effects, result.text, results(result.messages)[1].text) == ([3], "b", "did 9")
    assert_valid(agent.model.requests[-1])


def test_the_golden_file_has_every_kind_of_entry():
    kinds = {type(storedform.decode(line).entry) for line in LINES}
    assert kinds == set(get_args(entries.Entry)) - {entries.Unknown, entries.Omitted}


def test_entries_are_still_written_as_in_the_golden_file():
    for line in LINES:
        stored = storedform.decode(line)
        written = storedform.encode(stored.entry, stored.log, stored.writer)
        assert json.loads(written) | {"at": stored.at} == json.loads(line)

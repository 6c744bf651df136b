import base64
import codecs
import json
import runpy
import shutil
from pathlib import Path

import pytest

from lite_agent.core import ConfigError, StorageError

ROOT = Path(__file__).parents[3]
EXPORT = ROOT / "tests/golden/loro-export-v1.json"
STATE = ROOT / "tests/golden/loro-state-v1"
BASE = {"notes.txt": b"\xef\xbb\xbfone\r\ntwo\r\n", "old.txt": b"old\n"}
EDITED = {"notes.txt": b"\xef\xbb\xbfone\r\ntwo\r\nthree\r\n", "img/logo.bin": b"\0\1"}


@pytest.mark.parametrize("saved", [bytes, lambda it: codecs.BOM_UTF8 + it + b"\r\n"])
async def test_an_export_of_version_1_shares_its_ancestor_with_a_copy_of_today(places, saved):
    (a,) = await places(1, BASE)
    a.write({"notes.txt": b"\xef\xbb\xbf1\r\ntwo\r\n"})
    assert (await a.replica.merge(saved(EXPORT.read_bytes()))).conflicts == ()
    assert a.files == EDITED | {"notes.txt": b"\xef\xbb\xbf1\r\ntwo\r\nthree\r\n"}
    fix, ship = await a.tasks.read()
    assert (fix.subject, fix.description, fix.status) == ("Fix", "The bug.", "in_progress")
    assert (ship.subject, ship.blocked_by) == ("Ship", (fix.id,))


async def test_the_state_of_version_1_is_read_and_is_what_is_written_today(places):
    from lite_agent.integrations.loro.documents import load

    def meaning(path):
        state = json.loads((path / "files.json").read_bytes())
        docs = {name: load(base64.b64decode(it)) for name, it in state.pop("files").items()}
        return state, {name: it.get_deep_value() for name, it in docs.items()}

    a, b = await places(2, BASE)
    for place in (a, b):
        place.write(EDITED | {"old.txt": None})
    await a.replica.record()
    assert meaning(a.path / ".lite-agent/replica") == meaning(STATE)
    shutil.copytree(STATE, b.path / ".lite-agent/replica", dirs_exist_ok=True)
    b.write({"img/logo.bin": None})
    await a.take(b)
    assert a.files.keys() == {"notes.txt"}
    assert [it.subject for it in await a.tasks.read()] == ["Fix", "Ship"]


def altered(change):
    export = json.loads(EXPORT.read_bytes())
    return json.dumps(export | change(export)).encode()


def with_file(name, data=lambda it: it["files"]["notes.txt"]):
    return lambda it: {"files": it["files"] | {name: data(it)}}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda it: {"version": 2}, "version is 2"),
        (lambda it: {"more": 1}, "more"),
        (lambda it: {"tasks": it["tasks"][:-8]}, "task list"),
        (with_file("x", lambda it: it["files"]["notes.txt"][:-8]), "history of 'x'"),
        (with_file("x", lambda it: it["tasks"]), "no file's history"),
        *[(with_file(it), "stay in the folder") for it in ("../x", "/x", "a/../../x", "", "a\0")],
        (with_file("a/" * 100 + "x"), "100 levels"),
    ],
)
async def test_a_bad_export_is_refused_whole(places, change, cause):
    from lite_agent.integrations.loro import MergeError

    (a,) = await places(1, BASE)
    with pytest.raises(MergeError, match=cause):
        await a.replica.merge(EXPORT.read_bytes(), altered(change))
    assert (a.files, await a.tasks.read()) == (BASE, ())


@pytest.mark.parametrize("export", [b"", b"[]", b"[" * 100_000, b"\xff", "a path"], ids=len)
async def test_what_is_no_export_is_refused(places, export):
    from lite_agent.integrations.loro import MergeError

    (a,) = await places(1)
    with pytest.raises(MergeError, match="export"):
        await a.replica.merge(export)


@pytest.mark.parametrize("name", [".git/hooks/x", "a/.GIT/HEAD", ".lite-agent/permissions.json"])
async def test_an_export_cannot_write_rules_or_hooks(places, name):
    (a,) = await places(1, BASE)
    (skipped,) = (await a.replica.merge(altered(with_file(name)))).skipped
    assert (skipped.name, skipped.reason, a.files) == (name, "it is protected", EDITED)


async def test_damaged_state_is_named_and_left_as_it_is(places):
    (a,) = await places(1, BASE)
    for name, use in [("files.json", a.replica.export), ("tasks.json", a.tasks.read)]:
        state = a.path / ".lite-agent/replica" / name
        state.write_text("{")
        with pytest.raises(StorageError, match=name):
            await use()
        assert state.read_text() == "{"


async def test_a_folder_that_is_gone_is_an_error_and_no_deletion(places):
    (a,) = await places(1, BASE)
    shutil.rmtree(a.path)
    with pytest.raises(StorageError):
        await a.replica.export()
    with pytest.raises(ConfigError, match="not a folder"):
        type(a.replica)(a.path)


def test_the_example_runs(places, capsys):
    runpy.run_path(str(ROOT / "examples/loro_two_agents.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines() == [
        "changed: ('app.py',) conflicts: ()",
        "HOST = 'localhost'",
        "PORT = 8080",
        "['Document the host', 'Document the port']",
    ]

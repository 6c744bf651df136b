import codecs
import os
import shutil

import anyio
import pytest


def kinds(report):
    return [(it.kind, it.name) for it in report.conflicts]


def reasons(report):
    return {it.name: it.reason for it in report.skipped}


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_edits_and_new_files_of_copies_that_never_met_add_up(places, anyio_backend):
    a, b = await places(2, {"f": b"1\n2\n3\n", "old": b"x"})
    a.write({"f": b"one\n2\n3\n", "new/a": b"", "old": None})
    b.write({"f": b"1\ntwo\n3\n4\n", "new/b": b"\0\xff"})
    report = await b.meet(a)
    assert a.files == {"f": b"one\ntwo\n3\n4\n", "new/a": b"", "new/b": b"\0\xff"}
    assert (report.changed, report.conflicts, report.skipped) == (("f", "new/a", "old"), (), ())
    assert (await b.take(a)).changed == ()


@pytest.mark.parametrize(
    "saved",
    [
        lambda it: codecs.BOM_UTF8 + it.encode(),
        lambda it: it.replace("\n", "\r\n").encode(),
        lambda it: codecs.BOM_UTF8 + it.replace("\n", "\r\n").encode(),
        lambda it: codecs.BOM_UTF16_LE + it.replace("\n", "\r\n").encode("utf-16-le"),
        lambda it: codecs.BOM_UTF16_BE + it.encode("utf-16-be"),
        lambda it: it.replace("é\n", "é\r\n").encode(),
    ],
)
async def test_a_file_keeps_its_bom_and_line_ends(places, saved):
    a, b = await places(2, {"f": saved("😀\né\nend")})
    a.write({"f": saved("top\n😀\né\nend")})
    b.write({"f": saved("😀!\né\nend\nmore")})
    assert kinds(await a.meet(b)) == []
    assert a.files["f"] == saved("top\n😀!\né\nend\nmore")


async def test_a_change_of_line_ends_merges_with_an_edit(places):
    a, b = await places(2, {"f": b"1\n2\n"})
    a.write({"f": codecs.BOM_UTF8 + b"1\r\n2\r\n"})
    b.write({"f": b"1\ntwo\n"})
    assert kinds(await a.meet(b)) == []
    assert a.files == {"f": codecs.BOM_UTF8 + b"1\r\ntwo\r\n"}


async def test_two_changes_of_one_line_are_both_kept_whole_and_reported_once(places):
    a, b = await places(2, {"f": b"top\nx = 1\nend\n"})
    a.write({"f": b"new\ntop\nx = 2\nend\n"})
    b.write({"f": b"top\nx = 3\nend\n"})
    (conflict,) = (await a.meet(b)).conflicts
    assert a.files["f"] in (b"new\ntop\nx = 2\nx = 3\nend\n", b"new\ntop\nx = 3\nx = 2\nend\n")
    assert conflict.kind == "lines" and "near line 3." in conflict.message
    assert kinds(await a.meet(b)) == []


async def test_a_line_that_both_add_is_added_once(places):
    a, b = await places(2, {"f": b"1\n2\n3\n"})
    a.write({"f": b"import os\n1\ntwo\n3\n", "same": b"s"})
    b.write({"f": b"import os\n1\n2\n3\n4\n", "same": b"s"})
    assert kinds(await a.meet(b)) == []
    assert a.files == {"f": b"import os\n1\ntwo\n3\n4\n", "same": b"s"}


async def test_many_edits_of_one_file_merge(places):
    def lines(*marked):
        return "".join(f"{n}{'!' * (n % 4 in marked)}\n" for n in range(400)).encode()

    a, b = await places(2, {"f": lines()})
    a.write({"f": lines(0)})
    b.write({"f": lines(2)})
    assert kinds(await a.meet(b)) == []
    assert a.files == {"f": lines(0, 2)}


@pytest.mark.parametrize("data", [b"text\n", b"\0binary"])
async def test_an_edit_outlives_a_deletion_until_it_is_deleted_again(places, data):
    a, b = await places(2, {"d/f": data})
    a.write({"d/f": None})
    b.write({"d/f": data + b"more\n"})
    assert kinds(await a.meet(b)) == [("deleted", "d/f")]
    assert a.files == {"d/f": data + b"more\n"}
    a.write({"d/f": None})
    assert kinds(await b.meet(a)) == []
    assert not (b.path / "d").exists()


async def test_an_edit_of_deleted_lines_is_kept_and_reported(places):
    a, b = await places(2, {"f": b"1\n2\n3\n4\n"})
    a.write({"f": b"4\n"})
    b.write({"f": b"1\ntwo\n3\n4\n"})
    assert kinds(await a.meet(b)) == [("lines", "f")]
    assert a.files == {"f": b"two\n4\n"}


@pytest.mark.parametrize(
    ("base", "one", "other"),
    [
        ({"f.x": b"\0"}, b"\0a", b"\0b"),
        ({}, b"a\n", b"b\n"),
        ({"f.x": b"t\n"}, b"u\n", b"latin \xe9"),
    ],
)
@pytest.mark.parametrize("choice", ["keep", "take", "both"])
async def test_versions_that_cannot_merge_lie_side_by_side(places, base, one, other, choice):
    a, b = await places(2, base)
    a.write({"f.x": one})
    b.write({"f.x": other})
    (conflict,) = (await a.meet(b)).conflicts
    files = a.files
    (copy,) = files.keys() - {"f.x"}
    assert set(files.values()) == {one, other}
    assert conflict.kind == "versions" and copy in conflict.message and copy.endswith(".x")
    change, expected = {
        "keep": ({copy: None}, {"f.x": files["f.x"]}),
        "take": ({copy: None, "f.x": files[copy]}, {"f.x": files[copy]}),
        "both": ({"f.x": b"edited"}, files | {"f.x": b"edited"}),
    }[choice]
    a.write(change)
    report = await b.meet(a)
    assert (b.files, report.conflicts, report.skipped) == (expected, (), ())


async def test_a_file_and_a_folder_of_one_name_are_both_kept(places):
    a, b = await places(2)
    a.write({"x": b"file"})
    b.write({"x/y": b"inner"})
    assert kinds(await a.meet(b)) == [("folder", "x")]
    assert sorted(a.files.values()) == [b"file", b"inner"]
    shutil.rmtree(a.path / "x")
    await b.take(a)
    assert b.files == {"x": b"file"}


async def test_the_executable_bit_travels_and_other_modes_stay(places):
    a, b = await places(2, {"run": b"1\n2\n"})
    a.write({"new": b"n"})
    for name in ("run", "new"):
        (a.path / name).chmod(0o755)
    (b.path / "run").chmod(0o600)
    b.write({"run": b"1\ntwo\n"})
    await a.meet(b)
    assert (b.path / "run").stat().st_mode & 0o777 == 0o700
    assert all(os.access(it.path / name, os.X_OK) for it in (a, b) for name in ("run", "new"))


async def test_links_are_neither_followed_nor_written_through(places, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "f").write_text("private")
    a, b = await places(2, {"d/f": b"1", "g": b"1"})
    shutil.rmtree(a.path / "d")
    (a.path / "d").symlink_to(outside)
    (a.path / "g").unlink()
    (a.path / "g").symlink_to(outside / "f")
    os.mkfifo(a.path / "pipe")
    report = await b.take(a)
    assert b.files == {"d/f": b"1", "g": b"1"}
    assert reasons(report)["g"] == "an export left it out, as it is a symbolic link"
    b.write({"d/f": b"2", "d/new": b"2", "g": b"2"})
    assert reasons(await a.take(b)).keys() == {"d", "d/f", "d/new", "g"}
    assert {it.name: it.read_text() for it in outside.iterdir()} == {"f": "private"}


async def test_ignored_files_are_neither_given_nor_overwritten_nor_taken_for_deleted(places):
    a, b = await places(2, {"log": b"1"})
    a.write({".ignore": b".ignore\n.env\nlog\n", ".env": b"secret", ".git/config": b"c"})
    a.write({".lite-agent/permissions.json": b"{}", "log": b"private"})
    await b.take(a)
    assert b.files == {"log": b"1"}
    b.write({".env": b"other"})
    assert reasons(await a.take(b)) == {".env": "it is ignored in this folder"}
    assert a.files[".env"] == b"secret"


async def test_protected_files_do_not_change(places):
    (a,), (b,) = await places(1, {"ci/run": b"1"}, protect="ci"), await places(1, {"ci/run": b"1"})
    b.write({"ci/run": None, "ci/new": b"2"})
    assert reasons(await a.take(b)) == dict.fromkeys(["ci/new", "ci/run"], "it is protected")
    assert a.files == {"ci/run": b"1"}


async def test_an_edit_of_a_file_that_could_not_be_written_undoes_nothing(places):
    base = {"f": b"1\n2\n"}
    (a,), (b,) = await places(1, base, max_file_bytes=10), await places(1, base)
    b.write({"f": b"1\n2\nover the limit\n"})
    assert "max_file_bytes" in reasons(await a.take(b))["f"]
    a.write({"f": b"one\n2\n", "big": b"x" * 11})
    assert "max_file_bytes" in reasons(await b.take(a))["big"]
    assert b.files == {"f": b"one\n2\nover the limit\n"}


async def test_a_name_that_is_not_utf8_is_reported(places):
    a, b = await places(2)
    a.write({os.fsdecode(b"caf\xe9"): b"1", "ok": b"1"})
    assert "UTF-8" in reasons(await b.take(a))["caf\\xe9"]
    assert b.files == {"ok": b"1"}


async def test_a_merge_that_died_before_its_last_save_repeats_no_line(places, monkeypatch):
    from lite_agent.integrations.loro.bundle import StateFile

    a, b = await places(2, {"f": b"1\n2\n3\n"})
    a.write({"f": b"0\n1\n2\n3\n"})
    b.write({"f": b"1\n2\n3\n4\n"})
    export, write, saves = await b.replica.export(), StateFile.write, iter([True])
    with monkeypatch.context() as patch:
        patch.setattr(StateFile, "write", lambda *args: next(saves, False) and write(*args))
        await a.replica.merge(export)
    await a.meet(b)
    assert a.files == {"f": b"0\n1\n2\n3\n4\n"}


async def test_an_edit_made_during_a_merge_is_not_overwritten(places, monkeypatch):
    from lite_agent.integrations.loro.folder import Folder

    a, b = await places(2, {"f": b"1\n2\n3\n"})
    b.write({"f": b"1\n2\nthree\n"})
    show = Folder.show
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "show", lambda it: (a.write({"f": b"one\n2\n3\n"}), show(it)))
        assert "not recorded yet" in reasons(await a.take(b))["f"]
    await a.replica.merge()
    assert a.files == {"f": b"one\n2\nthree\n"}


@pytest.mark.parametrize("mark", [b"a", b"b", b"c", b"d"])  # the order of peers depends on the text
async def test_lines_added_beside_a_changed_line_keep_their_side(places, mark):
    a, b = await places(2, {"f": b"1\n2\n3\n"})
    a.write({"f": b"1\nbefore\n2\nafter\n3\n"})
    b.write({"f": b"1\n%s\n3\n" % mark})
    assert kinds(await a.meet(b)) == []
    assert a.files == {"f": b"1\nbefore\n%s\nafter\n3\n" % mark}


async def test_a_cancel_does_not_cost_a_merge_its_report(places, monkeypatch):
    from lite_agent.integrations.loro.folder import Folder

    a, b = await places(2)
    a.write({"f": b"a"})
    b.write({"f": b"b"})
    export, show, reports = await b.replica.export(), Folder.show, []
    with anyio.CancelScope() as scope:
        monkeypatch.setattr(
            Folder, "show", lambda it: (anyio.from_thread.run_sync(scope.cancel), show(it))
        )
        reports.append(await a.replica.merge(export))
    assert [kinds(it) for it in reports] == [[("versions", "f")]]

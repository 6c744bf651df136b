import csv
import hashlib
import hmac
import io
import json
import tempfile
import tracemalloc
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from lite_agent import ConfigError, StorageError
from lite_agent.middleware import AuditLog
from lite_agent.middleware.audit.appending import append, note

GOLDEN = Path(__file__).parents[1] / "golden" / "audit-v1.jsonl"
KEY = b"golden key"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit.jsonl"


def fill(path, count=12, key=None, max_bytes=None, **fields):
    records = ({**note("custom", at=at), "time": 1000.5 + at, **fields} for at in range(count))
    append(path, records, key, max_bytes)
    return AuditLog(path, key=key)


def rehashed(line):
    body = line[: line.rindex(b',"hash"')]
    return body + b',"hash":"%s"}\n' % hashlib.sha256(body).hexdigest().encode()


def where(found):
    assert not found
    return found.problem, found.file.name, found.line


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """By key: the head, and the lines of each file, oldest first."""
    logs = {}
    for key in (None, KEY):
        path = tmp_path_factory.mktemp("log") / "audit.jsonl"
        head = fill(path, 11, key, max_bytes=1100).head()
        files = [*sorted(path.parent.glob("*.0*")), path]
        logs[key] = head, {it.name: it.read_bytes().splitlines(keepends=True) for it in files}
        assert [len(lines) for lines in logs[key][1].values()] == [4, 4, 3]
    return logs


@settings(max_examples=200)
@given(key=st.sampled_from([None, KEY]), data=st.data())
def test_any_single_tampering_is_caught_at_its_line(originals, key, data):
    head, original = originals[key]
    files = {name: list(lines) for name, lines in original.items()}
    places = [(name, at) for name, lines in files.items() for at in range(len(lines))]
    name, at = place = data.draw(st.sampled_from(places))
    lines, line = files[name], files[name][at]

    match data.draw(
        st.sampled_from(["byte", "rehash", "insert", "remove", "swap", "move", "copy"])
    ):
        case "byte":
            problem, spot = "edited", data.draw(st.integers(0, len(line) - 1))
            new = data.draw(st.binary(max_size=2))
            lines[at] = line[:spot] + new + line[spot + 1 :]
            assume(line.strip() not in [it.removesuffix(b"\r") for it in lines[at].split(b"\n")])
            assume(not lines[at].startswith(b"\n"))
        case "rehash":
            problem, lines[at] = "edited", rehashed(line.replace(b"custom", b"costume"))
        case "insert":
            problem = "edited"
            lines.insert(at, b'{"type":"done"}\n')
        case "remove":
            problem = "cut" if place == places[-1] else "removed"
            del lines[at]
        case "swap":
            assume(place != places[-1])
            other, to = data.draw(st.sampled_from(places[places.index(place) + 1 :]))
            problem, lines[at], files[other][to] = "reordered", files[other][to], line
        case "move":
            to = data.draw(st.integers(0, len(lines) - 1).filter(lambda to: to != at))
            lines.insert(to, lines.pop(at))
            problem, at = "reordered", min(at, to)
        case "copy":
            lines.insert(at, line)
            problem, at = "reordered", at + 1

    with tempfile.TemporaryDirectory() as folder:
        for file, content in files.items():
            Path(folder, file).write_bytes(b"".join(content))
        found = AuditLog(Path(folder, "audit.jsonl"), key=key).verify(head=head)
    assert where(found) == (problem, name, at + 1)


@pytest.mark.parametrize("end", [".000001", ".000002", ".000003", ""])
def test_a_missing_file_is_named(path, end):
    log = fill(path, 14, max_bytes=1100)
    Path(f"{path}{end}").unlink()
    assert where(log.verify()) == ("missing", path.name + end, 1)


def test_a_log_is_verified_from_the_head_of_what_was_archived(path):
    log = fill(path, 14, max_bytes=1100)
    first = Path(f"{path}.000001")
    start = AuditLog(first).head()
    assert str(log.verify(after=start)) == "intact: 10 records"
    first.unlink()
    assert str(log.verify(after=start)) == "intact: 10 records"
    assert not log.verify(after="4:" + "f" * 64)
    Path(f"{path}.000002").unlink()
    assert where(log.verify(after=start)) == ("missing", "audit.jsonl.000002", 1)


def test_a_crash_between_two_files_does_not_break_the_chain(path):
    fill(path, 4, max_bytes=1100)
    path.unlink()
    assert str(fill(path, 1).verify()) == "intact: 5 records"


def test_a_rotation_during_a_read_skips_and_repeats_nothing(path):
    records = fill(path, 6, max_bytes=1100).query()
    assert next(records)["n"] == 1
    fill(path, 7, max_bytes=1100)
    assert [it["n"] for it in records] == [2, 3, 4, 5, 6, 7, 8]


def test_only_a_key_or_a_head_shows_a_log_that_was_written_anew(path):
    head = fill(path, key=KEY).head()
    with pytest.raises(ConfigError, match="written with a key"):
        AuditLog(path).verify()
    assert "key is wrong" in AuditLog(path, key="other").verify().message

    path.unlink()
    assert fill(path).verify()
    assert where(AuditLog(path, key=KEY).verify()) == ("stripped", path.name, 1)
    assert where(AuditLog(path).verify(head=head)) == ("edited", path.name, 12)


@pytest.mark.parametrize(("size", "line"), [(0, 1), (-1000, 9), (-10, 12)])
def test_only_a_head_shows_a_cut_tail(path, size, line):
    log = fill(path)
    head = log.head()
    path.write_bytes(path.read_bytes()[:size])
    assert log.verify()
    assert where(log.verify(head=head)) == ("cut", path.name, line)


def test_a_log_that_an_editor_saved_reads_and_grows_as_before(path):
    head = fill(path).head()
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert AuditLog(path).head() == head
    assert str(fill(path, 1).verify(head=head)) == "intact: 13 records"


def test_a_later_format_is_not_called_broken(path):
    fill(path, 1)
    path.write_bytes(rehashed(path.read_bytes().replace(b'"v":1', b'"v":2')))
    with pytest.raises(ConfigError, match="has format 2"):
        AuditLog(path).verify()


def test_reading_holds_a_line_at_a_time(path):
    log = fill(path, 200, data="x" * 10_000)
    log.verify()
    tracemalloc.start()
    try:
        assert log.verify()
        assert sum(1 for _ in log.query()) == 200
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 4


def test_the_golden_log_is_read_and_written_byte_for_byte(path):
    log = AuditLog(GOLDEN, key=KEY)
    assert log.verify()
    assert [it["by"] for it in log.query(type="approval_resolved")] == ["ada"]

    chained = ("v", "n", "file", "line", "alg", "prev", "hash")
    append(
        path, [{k: v for k, v in it.items() if k not in chained} for it in log.query()], KEY, None
    )
    assert path.read_bytes() == GOLDEN.read_bytes()


def test_the_hash_is_as_documented():
    for line in GOLDEN.read_bytes().splitlines():
        body = line[: line.rindex(b',"hash":')]
        assert hmac.new(KEY, body, "sha256").hexdigest() == json.loads(line)["hash"]


def test_a_query_is_the_records_that_match_every_filter(path):
    fill(path, 3, session_id="a", tool="read_file")
    log = fill(path, 3, session_id="b", type="tool_use")

    def numbers(**filters):
        return [it["n"] for it in log.query(**filters)]

    assert numbers(session_id="b") == numbers(type="tool_*") == [4, 5, 6]
    assert numbers(tool="*") == [1, 2, 3]
    assert numbers(since=1001.5, until=1002.5) == [2, 5]
    assert numbers(session_id="a", since=datetime.fromtimestamp(1002, UTC)) == [3]
    with pytest.raises(ConfigError, match="datetime"):
        log.query(since="today")


def test_a_query_names_a_line_that_it_cannot_read(path):
    log = fill(path, 2)
    path.write_bytes(path.read_bytes() + b"[]\n")
    with pytest.raises(StorageError, match=r"audit\.jsonl:3 "):
        list(log.query())


def test_a_whole_export_is_the_log_in_one_file(path):
    log = fill(path, key=KEY, max_bytes=1100, data={"é\ud800": 1e-7})
    with path.with_name("all").open("w") as file:
        assert log.export(file) == 12
    assert AuditLog(path.with_name("all"), key=KEY).verify(head=log.head())


@pytest.mark.parametrize(
    ("name", "cell"),
    [("=1+1", "'=1+1"), (" @A1", "' @A1"), ("-2", "'-2"), ("\t=1", "\\t=1"), ('a",=1', 'a",=1')],
)
def test_no_csv_cell_is_a_formula(path, name, cell):
    fill(path, 1, tool=name).export(out := io.StringIO(), format="csv")
    (row,) = csv.DictReader(io.StringIO(out.getvalue()))
    assert (row["tool"], row["time"]) == (cell, "1970-01-01T00:16:40.500Z")
    assert json.loads(row["data"]) == {"at": 0}


def test_a_log_that_does_not_reach_the_head_to_begin_after_is_not_intact(path):
    log = fill(path, 6)
    head = log.head()
    assert log.verify(after=head, head=head)
    assert where(log.verify(after="6:" + "f" * 64)) == ("edited", "audit.jsonl", 6)
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:3]))
    assert where(log.verify(after=head, head=head)) == ("cut", "audit.jsonl", 4)


def test_a_head_that_contradicts_the_one_to_begin_after_does_not_pass(path):
    log = fill(path, 6)
    with pytest.raises(ConfigError, match="record 6 different hashes"):
        log.verify(after=log.head(), head="6:" + "f" * 64)

import io
from pathlib import Path

import pytest
from rich.console import Console

from lite_agent.cli.repl.history import PrivateHistory
from lite_agent.cli.repl.markdown import Stream, rendered
from lite_agent.cli.repl.preview import preview
from lite_agent.testing import call

GOLDEN = Path(__file__).parents[2] / "golden" / "history-v1.jsonl"


def drawn(renderable):
    console = Console(file=io.StringIO(), width=40)
    console.print(renderable)
    return console.file.getvalue()


def shown(project, name, **arguments):
    return [line.plain for line in preview(call(name, **arguments), project.resolve())]


@pytest.mark.parametrize(
    "text",
    ["<!-- said -->", "List<int>", "[a]: http://b", "![a](http://b)", "<http://b>", "&#13;", ":x:"],
)
def test_markdown_hides_nothing(text):
    assert drawn(rendered(text)).strip() == text


def test_a_narrow_table_loses_no_letter():
    assert drawn(rendered(f"|a|b|\n|-|-|\n|{'x' * 50}|{'y' * 50}|")).count("x") == 50


@pytest.mark.parametrize("text", ["*a* " * 10_000, ">" * 30 + " deep"], ids=["long", "deep"])
def test_what_layout_would_choke_on_is_left_plain(text):
    assert rendered(text) is None


def test_the_tail_of_a_stream_is_bounded_and_knows_its_fence():
    stream, text = Stream(), "````\n```\n" + "# comment\n" * 5000 + "````\n**done**"
    for start in range(0, len(text), 7):
        stream.add(text[start : start + 7])
    tail = drawn(stream.tail())
    assert (stream.text, tail.split()[-3:]) == (text, ["#", "comment", "done"])
    assert tail.count("\n") < 100


@pytest.mark.parametrize(
    "character", "\r\x1b\x85\xa0\u200b\u2028\u202e\u3164\ufe0f\U000e0041\ud800"
)
def test_an_invisible_character_is_spelled_out_wherever_it_is(project, character):
    text = f"a{character}b"
    for name, arguments in {
        "bash": {"command": text},
        "write_file": {"path": text, "content": text},
        "edit_file": {"path": "a", "old_text": "ab", "new_text": text},
        "other": {text: [text]},
    }.items():
        lines = "".join(shown(project, name, **arguments))
        assert (character in lines, "a\\" in lines) == (False, True)


def test_a_write_is_a_diff_of_the_file_that_it_reaches(project):
    (project / "real").write_text("a\nb\n")
    (project / "link").symlink_to("real")
    lines = shown(project, "write_file", path="link", content="a\nc")
    assert lines[1].endswith("real.")
    assert lines[3:] == ["|  a", "| -b", "| +c", "  (no line end)"]


def test_a_file_that_cannot_be_compared_is_said_to_be_replaced(project):
    (project / "binary").write_bytes(b"\xff")
    assert "replaces" in shown(project, "write_file", path="binary", content="")[1]


def test_a_file_outside_the_folder_is_not_said_to_be_new(project, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside").resolve() / "notes"
    outside.write_text("mine")
    (project / "link").symlink_to(outside)
    lines = shown(project, "write_file", path="link", content="new")
    assert lines[1:3] == [f"  That leads to {outside}.", "  This replaces the whole file."]
    assert "mine" not in "".join(lines)


def test_an_argument_that_is_false_is_shown(project):
    assert shown(project, "bash", command="ls", sandbox=False) == ["  sandbox: false", "| ls"]


def test_history_is_the_golden_format_and_survives_damage(project):
    history = PrivateHistory(project / "new" / "history")
    for text in ("first", " a secret", "two\nlines, ü"):
        history.store_string(text)
    assert (project / "new" / "history").read_bytes() == GOLDEN.read_bytes()
    with (project / "new" / "history").open("ab") as file:
        file.write(b'{"v": 2, "text": "later"}\n\xff{"v": 1, "te')
    assert list(history.load_history_strings()) == ["two\nlines, ü", "first"]
    history.store_string("after a torn line")
    assert next(history.load_history_strings()) == "after a torn line"

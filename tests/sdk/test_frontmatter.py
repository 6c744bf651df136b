import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lite_agent.sdk.authored import UnusableFile
from lite_agent.sdk.frontmatter import read_document

CLEAN = "---\nname: café\ndescription: Brews it.\n---\n\n# Steps\n\n---\nBoil.\n"


def page_of(folder, content):
    path = folder / "page.md"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_document(path)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        b"\xfe\xff" + CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n\n" + CLEAN.rstrip(),
        CLEAN.replace("---\n", "--- \t\n", 2),
        CLEAN.replace("name:", "Name:").replace("description: ", "DESCRIPTION:\t"),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace("Brews it.", ">\n  Brews\n  it."),
        CLEAN.replace("Brews it.", ">\n  Brews it.").replace(" ", "\xa0", 5),
        CLEAN.replace("Brews it.", "|-\n\tBrews\n\tit."),
        CLEAN.replace("Brews it.", "'Brews it.' # why\nargument-hint: [a] [b]"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    page = page_of(tmp_path, content)
    assert (page.name("x"), page.description()) == ("café", "Brews it.")
    assert page.body == "# Steps\n\n---\nBoil."


@pytest.mark.parametrize(
    "written",
    [
        "Use when: the user says C:\\new",
        "Use for this:\n  and: that",
        '"PDF" files, and more',
        "`make` targets",
        "*Always* use it",
        "[beta] Deploys",
        "no",
        "4.10",
        "2026-13-45",
        "می\u200cشود",
    ],
)
def test_a_value_is_the_text_that_was_written(tmp_path, written):
    page = page_of(tmp_path, f"---\ndescription: {written}\ntools: [a, b]\n---\n")
    assert page.description() == " ".join(written.split())
    assert page.fields["tools"] == ["a", "b"]


BROKEN = {
    "does not begin": "# Title",
    "no closing": "---\nname: a\n",
    "not made of": "---\n- a\n---\n",
    "YAML at line 4": "\n---\nname: a\n]\n---\n",
    "character #x001b": "---\na: >\n  \x1b[32mb\n---\n",
    "`name` twice": "---\nname: a\nName: b\n---\n",
    "key that is not text": "---\n? [a]\n: b\n---\n",
    "unknown alias": "---\na:\n  - &x [*x]\n---\n",
    "line 2 is not UTF-8": CLEAN.encode("latin-1"),
    "it is not UTF-8": "---\na: b\n---\n".encode("utf-16-le"),
    "over 32 levels": "---\na: " + "[" * 20_000 + "\n---\n",
    "over 32,768": "---\na: " + "b" * 40_000 + "\n---\n",
    "1 MiB": CLEAN + "x" * 2**20,
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_file_is_refused_with_its_cause(tmp_path, cause):
    with pytest.raises(UnusableFile, match=cause):
        page_of(tmp_path, BROKEN[cause])


def test_a_pipe_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UnusableFile, match="no regular file"):
        read_document(tmp_path / "pipe")


def test_aliases_are_not_expanded_and_tags_are_not_run(tmp_path):
    levels = [f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]" for n in range(40)]
    tag = f"run: !!python/object/apply:os.mkdir ['{tmp_path / 'ran'}']"
    lines = ["---", "a0: &a0 lol", *levels, tag, "name: *a0", "description: *a40", "---"]
    page = page_of(tmp_path, "\n".join(lines))
    assert page.name("x") == "lol"
    assert not (tmp_path / "ran").exists()
    with pytest.raises(UnusableFile, match="`description` is not text"):
        page.description()


PIECES = ["a: ", "b:", "\n", " ", "\t", *"[]{}\"'#>|%?-,\x1b\x85", "&x", "*x", "!t", "\\UFFFFFFFF"]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES), max_size=14))
def test_any_header_is_read_or_refused(tmp_path_factory, pieces):
    try:
        page = page_of(tmp_path_factory.getbasetemp(), f"---\na: {''.join(pieces)}\n---\nBody")
    except UnusableFile as error:
        assert "front matter" in str(error)
    else:
        assert page.body.endswith("Body")

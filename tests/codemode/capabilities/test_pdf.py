from pathlib import Path

import pytest

from lite_agent import ToolError
from lite_agent.codemode.capabilities import pdf_capability
from lite_agent.strategies import Policy, file_path
from tests.codemode.capabilities.support import gated
from tests.components import missing

REPORT = """# Résumé

Ελληνικά, русский — **bold**, *slanted*, ~~gone~~ and `code` € <b>as text</b>.

1. one
   - inner [link](https://site.test/a), [anchor](#nowhere)

| Tea | Price |
| --- | ---: |
| *Green* and `hot` | 3 |
| | ![cup](URL/cup.png) |

> Quoted {nb}

7. loose

8. list

```python
if a < b:
\tprint("żółć")
```

![logo](URL/logo.png) <img src="URL/raw.png">
"""


@pytest.fixture
def anyio_backend():
    return "trio"


@pytest.fixture
def fonts(monkeypatch):
    """DejaVu alone, whatever else the machine has."""
    folder = "/usr/share/fonts/truetype/dejavu"
    if not Path(folder).is_dir():
        missing("DejaVu is not installed")
    monkeypatch.setattr("lite_agent.codemode.capabilities.fonts._FOLDERS", [folder])


@pytest.mark.slow
async def test_a_document_reads_back_and_fetches_nothing(tmp_path, site, fonts):
    from pypdf import PdfReader

    markdown = REPORT.replace("URL", f"http://{site.address}") + "\nLine\n" * 60
    pdf = pdf_capability(tmp_path)
    made = await pdf.call("create", markdown=markdown, path="out/r.pdf", title="Thé")
    reader = PdfReader(tmp_path / "out/r.pdf")
    text = " ".join(" ".join(page.extract_text() for page in reader.pages).split())
    for part in ("Résumé", "Ελληνικά, русский — bold", "€ <b>as text</b>", "Green and hot 3"):
        assert part in text
    for part in (
        "anchor",
        "Quoted {nb}",
        "7. loose 8. list",
        "if a < b:",
        'print("żółć")',
        "[logo]",
        "cup",
    ):
        assert part in text
    assert text.count("Line") == 60 and made["pages"] == len(reader.pages) > 1
    assert reader.metadata.title == "Thé"
    assert [it.get_object()["/A"]["/URI"] for it in reader.pages[0]["/Annots"]] == [
        "https://site.test/a"
    ]
    assert site.requests == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("markdown", "why"),
    [
        ("茶", r"U\+8336"),
        ("> " * 99 + "a", "nests"),
        ("*" * 2000 + "a" + "*" * 2000, "nests"),
        ("a" * 500_001, "over"),
    ],
    ids=["no font", "deep", "deep styles", "long"],
)
async def test_nothing_is_dropped_silently(tmp_path, fonts, markdown, why):
    with pytest.raises(ToolError, match=why):
        await pdf_capability(tmp_path).call("create", markdown=markdown, path="a.pdf")
    assert not (tmp_path / "a.pdf").exists()


async def test_path_rules_hold(tmp_path):
    policy = Policy(rules=[file_path("./out", "deny")], default="allow")
    path = str(tmp_path / "out/a.pdf")
    result = await gated(pdf_capability(tmp_path), "create", policy=policy, markdown="a", path=path)
    assert "denied" in result.text


@pytest.mark.slow
async def test_right_to_left_words_are_drawn_from_the_right(tmp_path, fonts):
    from pypdf import PdfReader

    await pdf_capability(tmp_path).call(
        "create", markdown="tea \u05d0\u05d1\u05d2 end", path="a.pdf"
    )
    (page,) = PdfReader(tmp_path / "a.pdf").pages
    # The layout mode gives characters as they stand on the page, from the left.
    assert page.extract_text(extraction_mode="layout").split() == [
        "tea",
        "\u05d2\u05d1\u05d0",
        "end",
    ]


async def read_back(folder, markdown):
    """The pages, and how far from the left each piece of text on the first one starts."""
    from pypdf import PdfReader

    await pdf_capability(folder).call("create", markdown=markdown, path="a.pdf")
    pages, lefts = PdfReader(folder / "a.pdf").pages, {}
    pages[0].extract_text(visitor_text=lambda text, _, at, *__: lefts.update({text.strip(): at[4]}))
    return pages, lefts


@pytest.mark.slow
async def test_what_is_in_a_list_or_a_quotation_is_indented(tmp_path, fonts):
    markdown = "plain\n\n> quoted\n\n1. one\n\n   more\n2. ```\n   code\n   ```"
    (page,), lefts = await read_back(tmp_path, markdown)
    assert lefts["plain"] < lefts["quoted"] == lefts["more"]
    assert page.extract_text().split()[-2:] == ["2.", "code"]


@pytest.mark.slow
async def test_a_table_fits_its_contents_and_runs_over_pages(tmp_path, fonts):
    rows = ["N | Text", "- | -", f"[1](https://site.test/) | a<br>{'word ' * 900}", "2 | last"]
    pages, _ = await read_back(tmp_path, "\n".join(f"| {it} |" for it in rows))
    texts = [it.extract_text() for it in pages]
    assert len(pages) == 2 and "".join(texts).count("word") == 900  # halves would take three
    assert texts[0].startswith("N Text\n1 a\nword")
    assert pages[0]["/Annots"][0].get_object()["/A"]["/URI"] == "https://site.test/"


def test_scripts_whose_vowels_move_are_shaped():
    from lite_agent.codemode.capabilities.typesetting import needs_shaping

    assert needs_shaping("किताब") and not needs_shaping("thé 茶")

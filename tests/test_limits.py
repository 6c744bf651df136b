"""Each figure in docs/limits.md is the one in the source, and no named bound is left off the page.

A figure is followed by `<!-- PLACE TEXT -->`. PLACE is a module or a package under `lite_agent`.
TEXT is the name of a constant or a parameter there, or else the code just before the value. The
source is read as text, so that no extra has to be installed.
"""

import re
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOURCE = ROOT / "src" / "lite_agent"
PAGE = (ROOT / "docs" / "limits.md").read_text("utf-8")
UNITS = {"": 1, "%": 0.01, " million": 10**6, " s": 1, " min": 60, " h": 3600}
UNITS |= {" kB": 10**3, " MB": 10**6, " KiB": 2**10, " MiB": 2**20, " GiB": 2**30}
FIGURE = re.compile(rf"(\d[\d,.]*)({'|'.join(UNITS)})<!-- (\S+) (.+?) -->")
CONSTANT = r"\b_?[A-Z][A-Z_]+"
VALUE = rf"(\d[\d_.]*(?: ?(?:\*\*|\*|<<) ?(?:\d[\d_]*|{CONSTANT}))*)"
BOUND = re.compile(r"^(_?(?:MAX|MOST|LONGEST|LARGEST|SHORTEST)[A-Z_]*) = \d", re.MULTILINE)
NO_USER_MEETS = {
    "MAX_TASKS_TOLD",
    "_LARGEST_EXACT",
    "_LARGEST_NUMBER",
    "_LONGEST_PAUSE",
    "_LONGEST_STEM",
    "_MAX_ALIGNED",
    "_MOST_GUESSES",
    "_SHORTEST_TIMER",
}


def files(place):
    path = SOURCE.joinpath(*place.split("."))
    return sorted(path.rglob("*.py")) or list(path.parent.glob(f"{path.name}.py"))


@cache
def code(place):
    return " ".join(word for it in files(place) for word in it.read_text("utf-8").split())


def values(place, text):
    if text.isidentifier():
        before = rf"{text}(?<!\w{text})(?:: [\w |]+)? = "
    else:
        before = re.escape(text) + " ?"

    def constant(name):
        (value,) = values(place.partition(".")[0], name[0])
        return str(value)

    return {eval(re.sub(CONSTANT, constant, it)) for it in re.findall(before + VALUE, code(place))}


def test_each_figure_is_the_one_in_the_source():
    figures = FIGURE.findall(PAGE)
    assert figures
    wrong = [
        f"{number}{unit} for `{text}` in {place}, which has {found or 'no such thing'}"
        for number, unit, place, text in figures
        if (found := values(place, text)) != {float(number.replace(",", "")) * UNITS[unit]}
    ]
    assert not wrong, "\n".join(wrong)


def test_each_figure_says_where_the_source_has_it():
    ours = PAGE.partition("## Limits set by others")[0]
    rows = [FIGURE.sub("", it) for it in ours.splitlines() if it.startswith("|")]
    assert rows
    assert [it for it in rows if re.search(r"(?<!Status) \d", it)] == []


def test_each_constant_that_is_named_as_a_bound_is_on_the_page():
    cited = {
        (file, text.split()[0]) for *_, place, text in FIGURE.findall(PAGE) for file in files(place)
    }
    product = set(SOURCE.rglob("*.py")) - set(files("testing.conformance"))  # it bounds its cases
    bounds = {(it, name) for it in product for name in BOUND.findall(it.read_text("utf-8"))}
    assert bounds
    missing = sorted(f"{it}: {name}" for it, name in bounds - cited if name not in NO_USER_MEETS)
    assert not missing, "\n".join(["Add a row, or add to NO_USER_MEETS:", *missing])

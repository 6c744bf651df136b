"""The examples as a user meets them: as programs, written with public names."""

import ast
import runpy
from importlib import import_module
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
PRINTED = {
    "research": [
        "Writing finding 1...",
        "Writing finding 2...",
        "Two cities of Norway",
        "Oslo has 717710 inhabitants. https://example.org/oslo",
        "Bergen has 291940 inhabitants. https://example.org/bergen",
    ],
    "changing_tools": [
        "Turn 1 offered add_item",
        "Turn 2 offered add_item, check_out",
        "Turn 3 offered add_item",
        "Your tea is ordered.",
    ],
}


def exported(name):
    return getattr(import_module(name), "__all__", [])


def is_ours(module):
    return (module or "").partition(".")[0] == "lite_agent"


def private_names(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.ImportFrom(module, names) if is_ours(module):
                yield from (it.name for it in names if it.name not in exported(module))
            case ast.Import(names):  # a whole module would give access to any name
                yield from (it.name for it in names if is_ours(it.name))
            case ast.Attribute(value=ast.Name("self")):  # the example's own
                pass
            case ast.Attribute(attr=name) if name.startswith("_") and not name.endswith("__"):
                yield name


@pytest.mark.parametrize("path", sorted(EXAMPLES.rglob("*.py")), ids=lambda path: path.name)
def test_an_example_uses_only_public_names(path):
    assert list(private_names(path.read_text("utf-8"))) == []


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("from lite_agent.core.context import Context", "Context"),
        ("from lite_agent.core import Context, loop", "loop"),
        ("from lite_agent.core.events import jsonable", "jsonable"),
        ("import lite_agent.core", "lite_agent.core"),
        ("ctx._rt.emit(event)", "_rt"),
    ],
)
def test_a_private_name_is_noticed(source, name):
    assert list(private_names(source)) == [name]


@pytest.mark.parametrize("name", PRINTED)
def test_an_example_runs_as_a_program(name, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines() == PRINTED[name]

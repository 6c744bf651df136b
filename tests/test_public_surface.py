"""A program written against a release keeps working."""

import importlib

import pytest

from scripts import surface
from tests.components import missing


@pytest.fixture(scope="module")
def now():
    try:
        return surface.surface()
    except ImportError as error:
        return missing(str(error))


def test_nothing_that_is_pinned_has_changed(now):
    assert surface.breaks(surface.read(), now) == []


def test_all_that_is_public_is_pinned(now):
    assert now == surface.read(), "If it is to stay for ever: python scripts/surface.py --write"


def is_documented(it):
    """A dataclass or a named tuple without a docstring is given its signature as one."""
    return bool(it.__doc__) and not it.__doc__.startswith(f"{getattr(it, '__name__', '')}(")


def test_every_exported_class_and_function_is_documented(now):
    for module in map(importlib.import_module, surface.public_modules()):
        exported = {name: getattr(module, name) for name in module.__all__}
        ours = {
            k: it for k, it in exported.items() if "lite_agent" in getattr(it, "__module__", "")
        }
        assert [name for name, it in ours.items() if not is_documented(it)] == []
        assert set(module.__all__) <= set(dir(module)) and not hasattr(module, "NoSuchName")


def before(a, /, b, c=1, *, d=None): ...


def added_option(a, /, b, c=1, e=2, *, f=3, d=None): ...


def renamed_position(z, /, b, c=1, *, d=None): ...


def renamed(a, /, z, c=1, *, d=None): ...


def new_default(a, /, b, c=2, *, d=None): ...


def inserted(a, /, b, e=2, c=1, *, d=None): ...


def now_required(a, /, b, c=1, *, e, d=None): ...


def now_by_keyword(a, /, b, *, c=1, d=None): ...


async def now_async(a, /, b, c=1, *, d=None): ...


@pytest.mark.parametrize(
    "after",
    [
        *(before, added_option, renamed_position),
        *(renamed, new_default, inserted, now_required, now_by_keyword, now_async),
    ],
)
def test_a_break_is_told_from_an_addition(after):
    broken = surface.breaks({"f": surface._def(before)}, {"f": surface._def(after)})
    assert bool(broken) == (after not in (before, added_option, renamed_position))
    assert surface.breaks({"f": "class"}, {}) == ["f: was `class`, is gone"]

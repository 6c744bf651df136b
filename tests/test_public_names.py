import importlib
import pkgutil

import pytest

import lite_agent

PACKAGES = [it.name for it in pkgutil.iter_modules(lite_agent.__path__, "lite_agent.") if it.ispkg]


@pytest.mark.parametrize("name", ["lite_agent", "lite_agent.core.events", *PACKAGES])
def test_every_exported_name_exists_and_every_class_and_function_is_documented(name):
    package = importlib.import_module(name)
    exported = {it: getattr(package, it) for it in getattr(package, "__all__", ())}
    ours = {k: it for k, it in exported.items() if "lite_agent" in getattr(it, "__module__", "")}
    assert [it for it, value in ours.items() if not value.__doc__] == []
    assert not hasattr(package, "NoSuchName")

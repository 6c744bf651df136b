"""The public surface, a line for each thing: `python scripts/surface.py [--write]`.

It is every name in an `__all__`, with its public members and parameters; the command line's
options; and the server's routes. `--write` pins it in tests/golden/surface.txt, unless that would
break a program that was written against the lines there.
"""

import argparse
import inspect
import re
import sys
import types
import typing
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import lite_agent

PINNED = Path(__file__).parents[1] / "tests" / "golden" / "surface.txt"
PACKAGE = Path(lite_agent.__file__).parent

_PROTOCOLS = "aenter aexit aiter anext call add or iter getitem len enter exit"
_DUNDERS = {f"__{name}__" for name in _PROTOCOLS.split()}
_MADE_BY_US = ("Context", "ToolContext", "Run", "RunResult", "SessionState", "Follower")
"""Users are given these and never make one, so their constructors are not public."""
_SIMPLE = (str, int, float, bool, type(None))


def surface() -> dict[str, str]:
    """What is said of each thing, by its name. Every extra must be installed."""
    found: dict[str, str] = {}
    first_names: dict[int, str] = {}
    for module in map(import_module, public_modules()):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if not inspect.isclass(value) and not inspect.isfunction(value):
                found[path] = _alias(value)
            elif first_names.setdefault(id(value), path) != path:
                found[path] = f"is {first_names[id(value)]}"
            else:
                found.update(_class(path, value) if inspect.isclass(value) else {path: _def(value)})
    return found | dict(_commands()) | dict(_routes())


def public_modules() -> list[str]:
    """The modules that have an `__all__`, outermost first."""
    files = (it for it in PACKAGE.rglob("*.py") if re.search("^__all__ =", it.read_text(), re.M))
    paths = (it.relative_to(PACKAGE.parent).with_suffix("").parts for it in files)
    names = (".".join(parts).removesuffix(".__init__") for parts in paths)
    return sorted(names, key=lambda name: (name.count("."), name))


def _alias(value: object) -> str:
    origin, members = typing.get_origin(value), typing.get_args(value)
    if origin is typing.Literal:
        return f"one of ({', '.join(map(repr, members))})"
    if origin in (typing.Union, types.UnionType):
        return f"one of ({', '.join(it.__name__ for it in members)})"
    return "value"


def _class(path: str, kind: type) -> Iterator[tuple[str, str]]:
    is_protocol = typing.Protocol in kind.__bases__
    ours = [it for it in kind.__mro__ if it.__module__.startswith("lite_agent")]
    members: dict[str, str] = {}
    for base in reversed(ours):
        members |= dict.fromkeys(_attributes(base), "attribute")
        for name, member in vars(base).items():
            if not name.startswith("_") or name in _DUNDERS:
                function = getattr(member, "__func__", member)
                is_method = inspect.isfunction(function)
                bound = not isinstance(member, staticmethod)
                said = _def(function, bound=bound) if is_method else "attribute"
                members[name] = "def" if name in ("__exit__", "__aexit__") else said
    if is_protocol:  # a new member would break those who implement it
        yield path, f"protocol of {' '.join(sorted(members))}"
    elif kind.__name__ not in _MADE_BY_US and any("__init__" in vars(it) for it in ours):
        yield path, _def(kind.__init__, bound=True).replace("def", "class", 1)
    else:
        yield path, "class"
    if issubclass(kind, BaseException):
        bases = [it.__name__ for it in kind.__mro__[1:-2] if not it.__name__.startswith("_")]
        members["__bases__"] = f"one of ({', '.join(bases)})"
    yield from ((f"{path}.{name}", said) for name, said in sorted(members.items()))


def _attributes(kind: type) -> list[str]:
    names, init = list(inspect.get_annotations(kind)), vars(kind).get("__init__")
    is_written = inspect.isfunction(init) and init.__code__.co_filename.startswith(str(PACKAGE))
    if is_written:
        names += re.findall(r"self\.(\w+)(?=(?:: [^=\n]+)? = |, self\.)", inspect.getsource(init))
    return [name for name in names if not name.startswith("_")]


def _def(function: typing.Any, *, bound: bool = False) -> str:
    words: list[str] = []
    for parameter in list(inspect.signature(function).parameters.values())[bound:]:
        name, default = parameter.name, parameter.default
        shown = repr(default) if type(default) in _SIMPLE else "..."
        value = "" if default is parameter.empty else "=" + shown.replace(", ", ",")
        if options := re.match(r"Unpack\[(\w+)", str(parameter.annotation)):
            keys = inspect.unwrap(function).__globals__[options[1]].__annotations__
            words += [f"*{key}=..." for key in keys]
        elif not name.startswith("_") and not _is_tag(parameter):
            marks = {
                parameter.POSITIONAL_ONLY: f"/{value}",
                parameter.KEYWORD_ONLY: f"*{name}{value}",
                parameter.VAR_POSITIONAL: "*=...",
                parameter.VAR_KEYWORD: "**=...",
            }
            words.append(marks.get(parameter.kind, name + value))
    return f"{'async ' * inspect.iscoroutinefunction(function)}def ({', '.join(words)})"


def _is_tag(parameter: inspect.Parameter) -> bool:
    """Whether it only tells the members of a union apart, so that nobody passes it."""
    return parameter.name in ("type", "role") and isinstance(parameter.default, str)


def _commands() -> Iterator[tuple[str, str]]:
    from lite_agent import cli

    for name in cli._COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        import_module(f"lite_agent.cli.{name}").configure(parser)
        yield from _options(f"lite-agent {name}", parser)


def _options(command: str, parser: argparse.ArgumentParser) -> Iterator[tuple[str, str]]:
    words = []
    for action in parser._actions:
        optional = "" if action.required else "=..."
        if isinstance(action, argparse._SubParsersAction):
            for name, under in action.choices.items():
                yield from _options(f"{command} {name}", under)
        elif not action.option_strings:
            words.append("/=..." if action.nargs in ("?", "*") else "/")
        elif "--help" not in action.option_strings:
            words += [f"*{flag}{optional}" for flag in action.option_strings]
    yield command, f"command ({', '.join(sorted(words, key=lambda it: it[0] == '*'))})"


def _routes() -> Iterator[tuple[str, str]]:
    from lite_agent.integrations.agui import AgentApp
    from lite_agent.testing import FakeProvider

    for route in AgentApp(lite_agent.Agent(FakeProvider()))._app.routes:
        yield f"AgentApp {route.path}", f"one of ({', '.join(sorted(route.methods))})"


def breaks(pinned: dict[str, str], now: dict[str, str]) -> list[str]:
    """A sentence for each thing that a program may use, and that no longer works so."""
    return [
        f"{name}: was `{was}`, " + (f"is `{now[name]}`" if name in now else "is gone")
        for name, was in pinned.items()
        if name not in now or not _keeps(was, now[name])
    ]


def _keeps(was: str, now: str) -> bool:
    """A `/` is a parameter by position alone, and `*name` one by keyword alone."""
    (old_kind, old), (kind, new) = _parsed(was), _parsed(now)
    if kind != old_kind or not set(old) <= set(new):
        return False
    by_position = [it for it in old if not it.startswith("*")]
    is_in_order = [it for it in new if not it.startswith("*")][: len(by_position)] == by_position
    required = [[it for it in words if "=" not in it] for words in (old, new)]
    return kind == "one of" or (is_in_order and sorted(required[0]) == sorted(required[1]))


def _parsed(said: str) -> tuple[str, list[str]]:
    kind, _, words = said.partition(" (")
    return kind, [it for it in words[:-1].split(", ") if it]


def read() -> dict[str, str]:
    """What is pinned."""
    lines = PINNED.read_text("utf-8").splitlines() if PINNED.exists() else []
    return dict(line.split(": ", 1) for line in lines)


def main() -> None:
    now = surface()
    text = "".join(f"{name}: {said}\n" for name, said in now.items())
    if sys.argv[1:] != ["--write"]:
        print(text, end="")
    elif broken := breaks(read(), now):
        sys.exit("\n".join(["Nothing was written, as users' programs would break:", *broken]))
    else:
        PINNED.write_text(text, "utf-8")


if __name__ == "__main__":
    main()

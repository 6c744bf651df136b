"""What can be told from a program's text, before it runs."""

from __future__ import annotations

import ast
import re
import textwrap
import warnings
from collections.abc import Container, Iterator
from dataclasses import dataclass, field

from lite_agent.core import ToolError

_FENCE = "```"
_OPENING_FENCE = re.compile(r"```\w*[ \t]*\n")
_REFLECTIVE = {"globals", "locals", "vars", "eval", "exec"}
_AWAITABLE = ("asyncio.gather", "asyncio.sleep", "asyncio.wait_for")
_SIMPLE = (
    *(ast.Assign, ast.Import, ast.ImportFrom),
    *(ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef),
)


@dataclass(slots=True)
class Source:
    """The names in a program. `reads` and `binds` err towards too many."""

    reads: set[str] = field(default_factory=set)
    """Those that it may read before it sets them."""
    binds: set[str] = field(default_factory=set)
    defines: set[str] = field(default_factory=set)
    """Those of its own functions and classes."""
    calls: set[str] = field(default_factory=set)
    """The provided functions and capabilities that it calls."""

    def needs(self, names: set[str]) -> bool:
        """Whether it may read any of these."""
        return bool(names) and not self.reads.isdisjoint(names | _REFLECTIVE)


def normalize_code(code: str) -> str:
    """Code without what models put around it: a fence, an indent, a BOM, CRLF."""
    code = code.removeprefix("\ufeff").replace("\r\n", "\n")
    bare = code.strip()
    if (opening := _OPENING_FENCE.match(bare)) and bare.endswith(_FENCE):
        code = bare[opening.end() :].removesuffix(_FENCE).rstrip()
    return textwrap.dedent(code) if code.lstrip("\n").startswith((" ", "\t")) else code


def read(code: str, functions: Container[str]) -> Source:
    """Look a program over. A call that it would silently drop raises `ToolError`."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of the model's escapes, such as "\d"
            statements = ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        # The interpreter says what is wrong; or it knows a newer syntax than this Python.
        words = set(re.findall(r"[^\W\d]\w*", code))
        return Source(words, words)
    survey = _NameCollector(functions)
    for statement in statements:
        survey.add(statement)
    survey.refuse_dropped_calls()
    return survey.source


class _NameCollector:
    """Gathers a program's names, from its top-level statements in their order."""

    def __init__(self, functions: Container[str]) -> None:
        self.source = Source()
        self._functions = functions
        self._settled: set[str] = set()  # surely set by the statements so far
        self._loaded: set[str] = set()  # read anywhere
        self._own_async: set[str] = set()  # the program's plain `async def`s
        self._shadowed: set[str] = set()  # set somewhere, so perhaps no async function any more
        self._unused: list[tuple[ast.Call, str | None]] = []

    def add(self, statement: ast.stmt) -> None:
        reads, binds = self._names_in(statement)
        self.source.reads |= reads - self._settled
        self.source.binds |= binds
        self._loaded |= reads
        if isinstance(statement, ast.AsyncFunctionDef) and not statement.decorator_list:
            binds = binds - {statement.name}
            self._own_async.add(statement.name)
        self._shadowed |= binds
        if isinstance(statement, _SIMPLE):
            self._settled |= _surely_bound(statement, binds)

    def refuse_dropped_calls(self) -> None:
        for call, variable in self._unused:
            name = _called(call)
            is_known = name in self._functions or name in self._own_async
            is_async = is_known and name.partition(".")[0] not in self._shadowed
            if (is_async or name in _AWAITABLE) and variable not in self._loaded:
                raise ToolError(f"Nothing was run. line {call.lineno}: write `await {name}(...)`.")

    def _names_in(self, statement: ast.stmt) -> tuple[set[str], set[str]]:
        """What it reads, and what it binds, at any depth."""
        reads, binds = set[str](), set[str]()
        for node in ast.walk(statement):
            match node:
                case ast.Name():
                    (binds if isinstance(node.ctx, ast.Store) else reads).add(node.id)
                case ast.Constant() | ast.expr_context():  # most nodes; they need no more tests
                    pass
                case ast.Call() if (name := _called(node)) in self._functions:
                    self.source.calls.add(name.partition(".")[0])
                case ast.Expr() | ast.Assign() | ast.If() | ast.While() | ast.Assert():
                    self._unused += _unused(node)
                case ast.arg():
                    self._shadowed.add(node.arg)
                case ast.AugAssign(target=ast.Name(id=name)):
                    reads.add(name)
                case ast.alias():
                    binds.add((node.asname or node.name).partition(".")[0])
                case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                    binds.add(node.name)
                    self.source.defines.add(node.name)
                case ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
                    binds.add(name)
        return reads, binds


def _unused(statement: ast.stmt) -> Iterator[tuple[ast.Call, str | None]]:
    """The calls whose results it drops or only tests, or else puts in the variable named."""
    variable: str | None
    match statement:
        case ast.Assign(targets=[ast.Name(id=variable)], value=value):
            pass
        case ast.Expr(value=value) | ast.If(value) | ast.While(value) | ast.Assert(value):
            variable = None
        case _:
            return
    while isinstance(value, ast.ListComp | ast.UnaryOp):
        value = value.elt if isinstance(value, ast.ListComp) else value.operand
    if isinstance(value, ast.Call):
        yield value, variable


def _called(call: ast.Call) -> str:
    match call.func:
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=ast.Name(id=group), attr=name):
            return f"{group}.{name}"
    return ""


def _surely_bound(statement: ast.stmt, binds: set[str]) -> set[str]:
    match statement:
        case ast.Assign(targets=targets):
            return {it.id for it in targets if isinstance(it, ast.Name)}
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return {statement.name}
    return binds

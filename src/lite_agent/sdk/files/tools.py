"""The file operations as the model sees them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lite_agent.core import Image, Tool, ToolContext
from lite_agent.sdk.files.operations import Operations
from lite_agent.sdk.files.reading import PAGE_CHARACTERS, PAGE_LINES
from lite_agent.sdk.files.results import Page
from lite_agent.sdk.reach import CHANGES, READS
from lite_agent.strategies.function_tool import tool

_MAX_LINES = 5 * PAGE_LINES
_MAX_RESULTS = 2000
_SEARCH_SECONDS = 120


def rooted(made: Tool, workdir: str, *, filters_paths: bool = False) -> Tool:
    """Tell `file_path` rules where a tool's paths start, and if it leaves out what they hide."""
    vars(made).update(workdir=workdir, filters_paths=filters_paths)
    return made


def reading_tool(function: Callable[..., Any], name: str, workdir: str) -> Tool:
    """A function as `read_file`, `glob` or `grep`. The last two leave out what rules hide."""
    made = tool(function, name=name, idempotent=True, security=READS, timeout=_SEARCH_SECONDS)
    return rooted(made, workdir, filters_paths=name != "read_file")


def content_tool(function: Callable[..., Any], operations: Operations, workdir: str) -> Tool:
    """A function as `read_file`, which has gates ask about a file of secrets."""
    made = reading_tool(function, "read_file", workdir)
    vars(made)["asks"] = operations._secrets.asks_about_path
    return made


def changing_tool(function: Callable[..., Any], name: str, workdir: str) -> Tool:
    """A function as `write_file`, `edit_file` or `delete_file`."""
    return rooted(tool(function, name=name, sequential=True, security=CHANGES), workdir)


def file_tools(operations: Operations, workdir: str) -> list[Tool]:
    """The six tools."""
    texts = _FileTools(operations)
    return [
        content_tool(texts.read_file, operations, workdir),
        changing_tool(texts.write_file, "write_file", workdir),
        changing_tool(texts.edit_file, "edit_file", workdir),
        changing_tool(texts.delete_file, "delete_file", workdir),
        reading_tool(texts.glob, "glob", workdir),
        reading_tool(texts.grep, "grep", workdir),
    ]


class _FileTools:
    def __init__(self, operations: Operations) -> None:
        self._operations = operations

    async def read_file(
        self,
        ctx: ToolContext[Any],
        path: str,
        offset: int = 1,
        limit: int = PAGE_LINES,
        column: int = 1,
        encoding: str | None = None,
    ) -> str | Image:
        """Read a text file or an image. Each line follows its number and a tab.

        Args:
            path: The file, from the workspace's root.
            offset: The first line to read, counting from 1.
            limit: The most lines to read.
            column: Where to start in the first line, if it is very long.
            encoding: Only for text that comes out garbled, such as shift_jis.
        """
        found = await self._operations.read(
            path, offset or 1, min(limit, _MAX_LINES), column, encoding, ctx=ctx
        )
        return _numbered(found) if isinstance(found, Page) else found

    async def write_file(self, ctx: ToolContext[Any], path: str, content: str) -> str:
        """Create a file, with its folders, or replace all of it. For a part, use edit_file.

        Args:
            path: The file, from the workspace's root.
            content: All of its text.
        """
        is_new = await self._operations.write(ctx, path, content)
        return f"{'Created' if is_new else 'Replaced'} {_shown(path)}."

    async def edit_file(
        self,
        ctx: ToolContext[Any],
        path: str,
        old_text: str,
        new_text: str,
        encoding: str | None = None,
    ) -> str:
        """Replace one passage of a text file. The file keeps its encoding and line ends.

        Args:
            path: The file, from the workspace's root.
            old_text: Exact text that is in the file once, without line numbers.
            new_text: What takes its place.
            encoding: Only if read_file needed it.
        """
        line = await self._operations.edit(ctx, path, old_text, new_text, encoding)
        return f"Edited {_shown(path)} at line {line}."

    async def delete_file(self, ctx: ToolContext[Any], path: str) -> str:
        """Delete one file or link.

        Args:
            path: The file, from the workspace's root.
        """
        await self._operations.delete(ctx, path)
        return f"Deleted {_shown(path)}."

    async def glob(
        self, ctx: ToolContext[Any], pattern: str, path: str = ".", limit: int = 200
    ) -> str:
        """List files by path. Those that .gitignore covers are left out.

        Args:
            pattern: Such as *.md for one folder, or src/**/*.{js,ts} for any depth.
            path: The folder that the pattern starts from.
            limit: The most files to list.
        """
        found = await self._operations.glob(ctx, pattern, path, min(limit, _MAX_RESULTS))
        return _listed([_shown(it) for it in found.items], found.more) or "No files match."

    async def grep(
        self,
        ctx: ToolContext[Any],
        pattern: str,
        path: str = ".",
        glob: str | None = None,
        ignore_case: bool = False,
        limit: int = 100,
    ) -> str:
        """Find lines, as path:number:text. Binary files and what .gitignore covers are left out.

        Args:
            pattern: A Python regular expression, for one line.
            path: The file or folder to search.
            glob: Search only such files, as *.py or src/**/*.ts.
            ignore_case: Whether a matches A.
            limit: The most lines to give.
        """
        found = await self._operations.grep(
            ctx, pattern, path, glob, ignore_case, min(limit, _MAX_RESULTS)
        )
        lines = [f"{_shown(it.path)}:{it.line}:{it.text}" for it in found.items]
        return _listed(lines, found.more) or "No lines match."


def _shown(path: str) -> str:
    return path if path.isprintable() else repr(path)


def _numbered(page: Page) -> str:
    if not page.text:
        return "[The file is empty.]" if page.start.column == 1 else "[The file ends here.]"
    lines = page.text.removesuffix("\n").split("\n")
    shown = [f"{number}\t{line}" for number, line in enumerate(lines, page.start.line)]
    if page.guessed:
        shown.append("[Not UTF-8: read as Windows-1252. If it is garbled, give its encoding.]")
    if page.next:
        column = f", column={page.next.column}" if page.next.column > 1 else ""
        shown.append(f"[There is more. Go on with offset={page.next.line}{column}.]")
    return "\n".join(shown)


def _listed(lines: Sequence[str], more: bool) -> str:
    shown, room = [], PAGE_CHARACTERS
    for line in lines:
        if (room := room - len(line) - 1) < 0:
            break
        shown.append(line)
    if more or room < 0:
        shown.append(f"[These are the first {len(shown)}. Narrow the search for the rest.]")
    return "\n".join(shown)

"""Subagents as people write them: `agents/*.md`.

A definition without `tools` gets every tool. So a file that seems to restrict tools in a way that
is not understood is refused, and a broken file also takes away the definition that it overrides.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

from lite_agent.core import ConfigError
from lite_agent.sdk.authored import UnusableFile, children, distinct, printable, skipped
from lite_agent.sdk.frontmatter import Document, read_document

_TOOL_KEYS = ("tools", "allowedtools")
_TOOL_NAME = re.compile(r"[\w*][\w*.:/-]*", re.ASCII)
# A key such as `tools:` or `allowed-tools =` that YAML did not take for a key of the top level.
_STRAY_KEY = re.compile(r"""(?:^|[{,])[^\w\n#{,]*(?:[a-z]+[-_]?)?tools["' ]*[:=]""", re.I | re.M)
# The key, put just below the closing `---`.
_KEY_IN_BODY = re.compile(r" *(?:tools:|Tools: *[\w-]+(?:, *[\w-]+)* *$)", re.M)


@dataclass(frozen=True, slots=True)
class AgentDefinition:
    """A kind of subagent. `tools=None` means the parent's tools; `model` may name a tier."""

    name: str
    description: str
    prompt: str = ""
    tools: tuple[str, ...] | None = None
    model: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.tools, str):  # each letter would be a glob, and a `*` give every tool
            raise ConfigError(f"tools= of {self.name!r} takes a list: write [{self.tools!r}].")


def load_definitions(*folders: str | os.PathLike[str]) -> tuple[list[AgentDefinition], list[str]]:
    """The folders' definitions by name, and a sentence for each broken file.

    A later folder wins over an earlier one, and a missing folder is empty.
    """
    found, problems = definitions_by_name(*folders)
    return [it for it in found.values() if it], problems


def definitions_by_name(
    *folders: str | os.PathLike[str],
    may_use: Callable[[Path, str], bool] = lambda file, model: True,
) -> tuple[dict[str, AgentDefinition | None], list[str]]:
    """As `load_definitions`, by case-folded name. The name of a broken file has None.

    A file that may not use the model that it names gets its parent's.
    """
    found: dict[str, AgentDefinition | None] = {}
    problems: list[str] = []
    # A broken file cannot say its name, so it has that of the file which it overrides.
    names_by_file: dict[str, str] = {}
    for folder in distinct(folders):
        try:
            paths = [path for path in children(folder) if _is_definition(path)]
        except UnusableFile as error:
            problems.append(skipped("folder", folder, error))
            continue
        here: dict[str, AgentDefinition | None] = {}
        for path in paths:
            key = names_by_file.get(path.stem.casefold(), path.stem.casefold())
            try:
                document = read_document(path)
                name = document.name(default=path.stem)
                key = names_by_file[path.stem.casefold()] = name.casefold()
                if key in here:
                    here[key] = None
                    raise UnusableFile(
                        f"another file there is named {name!r} too, so neither is used"
                    )
                definition = _definition(name, document)
                if definition.model and not may_use(path, definition.model):
                    problems.append(_untrusted(path, definition.model))
                    definition = replace(definition, model=None)
                here[key] = definition
            except UnusableFile as error:
                here.setdefault(key, None)
                problems.append(skipped("agent file", path, error))
        found |= here
    return dict(sorted(found.items())), problems


def _untrusted(path: Path, model: str) -> str:
    return printable(
        f"The agent file {path} asks for the model {model[:80]!r}, but is not trusted, so it uses "
        "its parent's. Read it, then run `lite-agent permissions trust`."
    )


def _is_definition(path: Path) -> bool:
    return path.suffix.lower() == ".md" and path.stem.lower() != "readme"


def _definition(name: str, document: Document) -> AgentDefinition:
    model = document.text("model") or document.text("tier")
    inherits = model.lower() in ("", "inherit")
    return AgentDefinition(
        name, document.description(), document.body, _tools(document), None if inherits else model
    )


def _tools(document: Document) -> tuple[str, ...] | None:
    if (key := _tools_key(document)) is None:
        return None
    value = document.fields[key]
    names: list[str] = []
    items = value if isinstance(value, list) else [value]
    texts = [item for item in items if isinstance(item, str)]
    if len(texts) < len(items):
        raise UnusableFile(f"its `{key}` is not a list of names, as in `tools: read_file, grep`")
    for text in dict.fromkeys(texts):  # aliases can repeat a long text many times
        names += text.replace(",", " ").split()
    for name in names:
        if not _TOOL_NAME.fullmatch(name):
            raise UnusableFile(f"its `{key}` has {name[:80]!r}, which is no tool's name")
    return tuple(dict.fromkeys(names))


def _tools_key(document: Document) -> str | None:
    keys = []
    for key in document.fields:
        letters = re.sub(r"[\W_]", "", key)
        if letters in _TOOL_KEYS:
            keys.append(key)
        elif letters.endswith("tools") or get_close_matches(letters, _TOOL_KEYS, cutoff=0.8):
            raise UnusableFile(
                f"`{key[:80]}` is not understood; list what it may use under `tools`"
            )
    if len(keys) > 1:
        raise UnusableFile(f"it has both `{keys[0]}` and `{keys[1]}`")
    if not keys and (_STRAY_KEY.search(document.header) or _KEY_IN_BODY.match(document.body)):
        raise UnusableFile(
            "its `tools:` must start a line of the front matter, with no indentation"
        )
    return keys[0] if keys else None

"""`bash_command` patterns: strict when they allow, wide when they guard."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any
from weakref import WeakValueDictionary

from lite_agent.core import ConfigError, ToolCall, ToolContext
from lite_agent.strategies.policies.conditions import literal_prefix, lookup
from lite_agent.strategies.policies.parts import Effect, Match, Part, Pattern
from lite_agent.strategies.policies.shell_steps import Setting, Step, Unanalysable, program_name
from lite_agent.strategies.policies.shell_syntax import analyse
from lite_agent.strategies.policies.shell_words import Word

_TOKEN = re.compile(r"""[0-9&]?>[>|]?|[0-9]?<|(?:[^\s<>;&|()'"\\]|\\.|'[^']*'|"[^"]*")+|(\S|\n)""")
_SUBCOMMAND = re.compile(r"\w[\w-]*\*?")
_SHORT_OPTIONS = re.compile(r"-[a-z]+\*?")
_GROUP = re.compile(r"-[a-z0-9]++(?!-)")
# Their options are words after one dash, so `-delete` is no group of letters.
_NEVER_GROUP = ("ffmpeg", "find", "go", "java", "openssl", "terraform")


class _CommandLine:
    """Finds a call's steps. The patterns for one argument share one."""

    def __init__(self, argument: str) -> None:
        self._path = argument.split(".")
        self.prefixes: dict[str, tuple[str, ...]] = {}
        """By program: the keys for a command with an argument that may be anything."""

    def parts(self, ctx: ToolContext[Any], call: ToolCall, /) -> Sequence[Part]:
        line = lookup(call.arguments, self._path)
        if not isinstance(line, str):
            return () if line is None else [Unanalysable(repr(line))]
        parts = analyse(line)
        for part in parts:
            if isinstance(part, Step) and (part.program is not None or not part.words):
                part.keys = self._keys(part)
        return parts

    def _keys(self, step: Step) -> list[str]:
        keys = self._keys(step.runner) if step.runner else []
        if step.setting:
            keys.append(step.setting.text.casefold())
        if step.program is None:
            return keys
        keys.append(f"{step.program} ")
        if not all(it.known for it in step.words):
            return [*keys, *self.prefixes.get(step.program, ())]
        texts = [it.text.casefold() for it in step.words[1:]]
        texts += [_tidy(it) for it in texts if "/" in it]
        return [*keys, *(f"{step.program} {it} " for it in texts)]


_SPLITTERS: WeakValueDictionary[str, _CommandLine] = WeakValueDictionary()


class CommandPattern:
    """A glob for one simple command: assignments, words and redirections, each optional."""

    def __init__(self, text: str, argument_path: str) -> None:
        self.splitter = _SPLITTERS.setdefault(argument_path, _CommandLine(argument_path))
        words, self._settings = _read(text)
        self._strict = words
        if words and words[-1].endswith("*") and words[-1][-2:-1].isalnum():
            self._strict = [*words[:-1], words[-1][:-1], "*"]
        self._wide = [it.casefold() for it in words]
        if words and _is_literal(name := program_name(words[0]).removesuffix("*")) and name:
            self._wide[0] = program_name(words[0])
        self._program = literal_prefix(self._wide[0]) if words and "/" not in self._wide[0] else ""
        self.prefix = self._prefix()
        if self.prefix not in (others := self.splitter.prefixes.get(self._program, ())):
            self.splitter.prefixes[self._program] = (*others, self.prefix)

    def _prefix(self) -> str:
        """A variable's name; or the program, and its last plain word, where rules differ most."""
        if not self._wide:
            first = self._settings[0].text if len(self._settings) == 1 else ""
            return "" if first.startswith(("<", ">")) else re.split("[=*?+]", first.casefold())[0]
        if self._program != self._wide[0]:
            return self._program
        plain = [f"{it} " for it in self._wide[1:] if _SUBCOMMAND.fullmatch(it)]
        return f"{self._program} {literal_prefix(plain[-1]) if plain else ''}"

    def matches(self, part: Step | Unanalysable, effect: Effect, /) -> Match:
        """Whether a rule of this effect applies to the part."""
        if effect != "allow" and self._wide == ["*"] and not self._settings:
            return True
        if isinstance(part, Unanalysable):
            return None
        if effect == "allow" and part.runner and self._names_script(part.runner, part):
            return True
        if self._wide and not part.words:
            return False
        if part.program is not None and not part.program.startswith(self._program):
            return False
        return self._allows(part) if effect == "allow" else self._guards(part)

    def _names_script(self, runner: Step, script: Step) -> bool:
        """`bash build.sh` allows that script; `bash *` allows none."""
        file = runner.words[-len(script.words)]
        named = any(it != "*" and _allows_word(it, file) for it in self._strict[1:])
        return named and _allows_words(self._strict, runner.words)

    def _allows(self, step: Step) -> Match:
        if step.setting and not any(_allows_setting(it, step.setting) for it in self._settings):
            return False
        if not self._strict:
            return step.setting is not None
        if not step.words[0].known:
            return None
        return _allows_words(self._strict, step.words) and all(
            any(_allows_setting(glob, it) for it in step.settings) for glob in self._settings
        )

    def _guards(self, step: Step) -> Match:
        if step.setting:  # to ask about a command is not to cover whatever is attached to it
            if all(_guards_setting(it, step.setting) is False for it in self._settings):
                return False
        elif not self._wide:
            return False
        answers = [
            _any([_guards_setting(glob, it) for it in step.settings]) for glob in self._settings
        ]
        if self._wide:
            answers.append(_guards_words(self._wide, step.words))
        return _all(answers)


class _EitherPattern:
    """Two patterns for one argument, of which one must match."""

    def __init__(self, *patterns: CommandPattern) -> None:
        self._patterns = patterns
        self.splitter = patterns[0].splitter
        self.prefix = posixpath.commonprefix([it.prefix for it in patterns])

    def matches(self, part: Step | Unanalysable, effect: Effect, /) -> Match:
        return _any([it.matches(part, effect) for it in self._patterns])


def command_pattern(text: str, argument_path: str) -> Pattern:
    """A pattern. A final `:*` is any further words, as in Claude Code, or the rest of its word."""
    as_written = CommandPattern(text, argument_path)
    if start := re.fullmatch(r"(.*[^\\]):\*", text.strip()):
        return _EitherPattern(as_written, CommandPattern(f"{start[1]} *", argument_path))
    return as_written


def _read(text: str) -> tuple[list[str], list[Setting]]:
    """A pattern's words and settings, or `ConfigError`."""
    words: list[str] = []
    settings: list[Setting] = []
    tokens = _TOKEN.finditer(text.strip())
    for token in tokens:
        opens = re.fullmatch(r"[0-9&]?([<>])[>|]?", token[0])
        value = next(tokens, None) if opens else token
        if value is None or value[1] or (opens and value[0][-1] in "<>"):
            raise ConfigError(
                f"bash_command: {text!r} is not one simple command. Each command of a line is "
                "judged alone, so write a rule for each; quote an operator that is an argument."
            )
        word = "".join(shlex.split(value[0]))
        if opens:
            settings.append(Setting("<" if opens[1] == "<" else ">", Word(word)))
        elif not words and re.match(r"[\w*?]+\+?=", token[0]):
            settings.append(Setting("=", Word(word)))
        else:
            words.append(word)
    return words, settings


def _is_literal(glob: str) -> bool:
    return literal_prefix(glob) == glob


def _any(answers: Sequence[Match]) -> Match:
    return True if True in answers else None if None in answers else False


def _all(answers: Sequence[Match]) -> Match:
    return False if False in answers else None if None in answers else True


def _allows_word(glob: str, word: Word) -> bool:
    """A wildcard within a word gives no option, and no path that leaves the place it names."""
    if glob == "*" or (word.known and glob == word.text):
        return True
    if not word.known or _is_literal(glob) or not fnmatchcase(word.text, glob):
        return False
    if word.text.startswith(("-", "/", "~")) and not literal_prefix(glob):
        return False
    return word.text.split("/").count("..") <= glob.split("/").count("..")


def _allows_words(globs: Sequence[str], words: Sequence[Word]) -> bool:
    reached = [0]  # how many words the globs so far can have taken
    for index, glob in enumerate(globs):
        if glob == "*" and index == len(globs) - 1:
            return True
        if glob == "*":
            reached = list(range(reached[0], len(words) + 1))
        else:
            reached = [
                at + 1 for at in reached if at < len(words) and _allows_word(glob, words[at])
            ]
        if not reached:
            return False
    return reached[-1] == len(words)


def _allows_setting(glob: Setting, setting: Setting) -> bool:
    if glob.kind != setting.kind:
        return False
    if glob.kind != "=":
        return _allows_word(glob.word.text, setting.word)
    name_glob, _, value_glob = glob.word.text.partition("=")
    name, _, value = setting.word.text.partition("=")
    return fnmatchcase(name, name_glob) and _allows_word(
        value_glob, Word(value, setting.word.known)
    )


def _guards_setting(glob: Setting, setting: Setting) -> Match:
    if glob.kind != setting.kind:
        return False
    if glob.kind != "=":
        return _guards_word(glob.word.text.casefold(), setting.word)
    name_glob, _, value_glob = glob.word.text.partition("=")
    name, _, value = setting.word.text.partition("=")
    if not fnmatchcase(name.removesuffix("+"), name_glob):
        return False
    return _guards_word(value_glob.casefold(), Word(value, setting.word.known))


def _tidy(path: str) -> str:
    return posixpath.normpath(re.sub("/+", "/", path)) if "/" in path else path


def _guards_word(glob: str, word: Word) -> Match:
    text = word.text.casefold()
    tidy = _tidy(text)
    if glob in (text, tidy) or fnmatchcase(text, glob) or fnmatchcase(tidy, glob):
        return True
    return False if word.known else None


def _guards_words(globs: Sequence[str], words: Sequence[Word]) -> Match:
    """The line as a whole; or else the program, the options anywhere, and the operands in order."""
    program, *arguments = words
    name = program_name(program.text)
    line = " ".join([name, *(it.text.casefold() for it in arguments)])
    if fnmatchcase(line, " ".join(globs)):
        return True
    if not program.known:
        return None
    folder = posixpath.normpath(globs[0])
    if not fnmatchcase(name, globs[0]) and not _guards_word(folder, program):
        anywhere = globs[0].startswith("*") and not all(it.known for it in arguments)
        return None if anywhere else False
    letters = set() if name in _NEVER_GROUP else _option_letters(arguments)
    answers = [_has_option(it, arguments, letters) for it in globs[1:] if it.startswith("-")]
    operands = [it for it in globs[1:] if not it.startswith("-") and it != "*"]
    if operands and operands[0] == globs[1] and _SUBCOMMAND.fullmatch(globs[1]):
        first = _any([_guards_word(globs[1], it) for it in _leading(arguments)])
        later = any(_guards_word(globs[1], it) for it in arguments)
        answers.append(None if later and not first else first)
    return _all([*answers, _has_in_order(operands, arguments)])


def _option_letters(arguments: Sequence[Word]) -> set[str]:
    """The short options, also of a group that ends in a value, as `-ni.bak` does."""
    groups = (_GROUP.match(it.text.casefold()) for it in arguments)
    return {letter for group in groups if group for letter in group[0]}


def _has_option(glob: str, arguments: Sequence[Word], letters: set[str]) -> Match:
    if _SHORT_OPTIONS.fullmatch(glob) and set(glob.rstrip("*")) <= letters:
        return True
    return _any([_guards_word(form, it) for it in arguments for form in (glob, f"{glob}=*")])


def _has_in_order(globs: Sequence[str], arguments: Sequence[Word]) -> Match:
    remaining = iter(arguments)
    if all(any(_guards_word(glob, it) for it in remaining) for glob in globs):
        return True
    return False if all(it.known for it in arguments) else None


def _leading(arguments: Sequence[Word]) -> Sequence[Word]:
    """The arguments up to the first that is neither an option nor, perhaps, an option's value."""
    after_option = False
    for count, word in enumerate(arguments, 1):
        option = word.text.startswith(("-", "+"))
        if not option and not after_option:
            return arguments[:count]
        after_option = option and "=" not in word.text
    return arguments

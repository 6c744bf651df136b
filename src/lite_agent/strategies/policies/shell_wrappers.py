"""Commands that run other commands, or set variables, by their arguments.

Only listed options are read: any other may change which word is the program, so it is a doubt.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from lite_agent.strategies.policies.shell_steps import Setting, Step, Unanalysable, program_name
from lite_agent.strategies.policies.shell_words import Word


class Script(NamedTuple):
    """Text that a shell will run. `bash` is None for the shell that is running."""

    text: str
    bash: bool | None = None


Inner: TypeAlias = Iterator[Step | Script | Unanalysable]


class _Syntax(NamedTuple):
    """Regular expressions for options without and with a value; operands before the program."""

    flags: str = ""
    valued: str = ""
    operands: int = 0


_WRAPPERS = {
    "builtin": _Syntax(),
    "busybox": _Syntax(),
    "command": _Syntax("-p"),
    "doas": _Syntax("-n", "-u"),
    "env": _Syntax("-[i0v]*|--ignore-environment|--null", "-[uC]|--unset|--chdir"),
    "exec": _Syntax("-[cl]+"),
    "ionice": _Syntax("-t", "-[cn]"),
    "nice": _Syntax("-[0-9]+", "-n|--adjustment"),
    "nohup": _Syntax(),
    "setsid": _Syntax("-[cfw]+|--fork|--wait"),
    "stdbuf": _Syntax("", "-[ioe]|--input|--output|--error"),
    "sudo": _Syntax("-[EHnkSb]+|--non-interactive|--preserve-env", "-[ug]|--user|--group"),
    "time": _Syntax("-[pv]"),
    "timeout": _Syntax(
        "-v|--verbose|--foreground|--preserve-status", "-[ks]|--kill-after|--signal", operands=1
    ),
    "xargs": _Syntax(
        "-[0rtx]+|--null|--no-run-if-empty|--verbose",
        "-[adEILnPs]|--arg-file|--delimiter|--max-args|--max-procs|--max-chars",
    ),
}
_UNREADABLE = re.compile(
    "alias|bind|chroot|chrt|compgen|complete|coproc|csh|enable|fakeroot|fc|fish|flock|getopts|ksh"
    "|let|ltrace|mapfile|mksh|nsenter|parallel|pkexec|prlimit|readarray|runuser|script|setarch"
    "|setpriv|sg|shopt|strace|su|systemd-run|taskset|tcsh|unshare|watch|zsh"
)
_DECLARING = {
    **dict.fromkeys(["declare", "export", "local", "readonly", "typeset"], _Syntax("-[xrp]+")),
    "read": _Syntax("-[rs]+", "-[dnNptu]"),
    "unset": _Syntax("-[vf]"),
}
# Builtins of which an option runs code, sets a variable, or changes how lines are read.
_RISKY_OPTION = {"hash": "p", "jobs": "x", "wait": "p", "set": "kH"}
_SHELL_OPTIONS = "errexit|nounset|pipefail|xtrace|noglob|noclobber|verbose"
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_FIND_TESTS = re.compile("-i?(name|path|regex)|-(type|newer|size|mtime|mmin|maxdepth|mindepth)")
_ANY_WORDS = Word("...", known=False, splits=True)
_MOST_GUESSES = 12

NAME = "[A-Za-z_][A-Za-z0-9_]*"


class _UnreadableError(Exception):
    """What the command will run cannot be told."""


def inner(words: Sequence[Word]) -> Inner:
    """What a command does by its arguments."""
    name, arguments = program_name(words[0].text), words[1:]
    try:
        if name in _WRAPPERS:
            yield from _wrapped(name, arguments)
        elif name in ("bash", "sh", "dash", "ash", "rbash"):
            yield from _shell(name, words)
        elif name in _DECLARING:
            yield from _declared(name, arguments)
        elif name == "find":
            yield from _find(arguments)
        elif name in ("eval", "trap"):
            code = _options(_Syntax(), arguments)[1][: 1 if name == "trap" else None]
            if code != [Word("-")]:
                yield Script(" ".join(map(_text, code)))
        elif name in ("source", "."):
            yield _script_file(_options(_Syntax(), arguments)[1], words)
        elif _UNREADABLE.fullmatch(name) or _evaluates(name, arguments):
            raise _UnreadableError
    except _UnreadableError:
        yield Unanalysable(" ".join(it.text for it in words))
        if name not in _DECLARING:
            yield from _guesses(arguments)


def _guesses(arguments: Sequence[Word]) -> Inner:
    """What may run, so that a guard can deny it outright."""
    for index, word in enumerate(arguments[:_MOST_GUESSES]):
        if " " in word.text:
            yield Script(word.text)
        elif word.known and not word.text.startswith("-"):
            yield Step(arguments[index:])


def _text(word: Word) -> str:
    if not word.known:
        raise _UnreadableError
    return word.text


def _options(syntax: _Syntax, arguments: Sequence[Word]) -> tuple[dict[str, str], list[Word]]:
    """The leading options that have values, and the words after all options."""
    values: dict[str, str] = {}
    words = iter(arguments)
    for word in words:
        if not word.text.startswith("-") or (word.text == "-" and not syntax.flags):
            return values, [word, *words]
        if (text := _text(word)) == "--":
            break
        if re.fullmatch(syntax.flags, text):
            continue
        option, attached = (text[:2], text[2:]) if text[1:2] != "-" else text.partition("=")[::2]
        if not re.fullmatch(syntax.valued, option):
            raise _UnreadableError
        values[option] = attached if option != text else _text(next(words, _ANY_WORDS))
    return values, list(words)


def _wrapped(name: str, arguments: Sequence[Word]) -> Inner:
    if name == "command" and arguments and arguments[0] in (Word("-v"), Word("-V")):
        return
    syntax = _WRAPPERS[name]
    options, words = _options(syntax, arguments)
    if not all(it.known for it in words[: syntax.operands]):
        raise _UnreadableError
    words = words[syntax.operands :]
    settings = []
    while name in ("env", "sudo") and words and "=" in words[0].text:
        if words[0].splits or not re.match(f"{NAME}=", words[0].text):
            raise _UnreadableError
        settings.append(Setting("=", words.pop(0)))
    if name == "xargs":
        words = words or [Word("echo")]
        words = [*(_filled_in(words, options["-I"]) if "-I" in options else words), _ANY_WORDS]
    if words and words[0].text.startswith("-"):
        raise _UnreadableError
    yield Step(words, settings)


def _filled_in(words: Sequence[Word], placeholder: str) -> list[Word]:
    return [
        Word(it.text, known=False, splits=True) if placeholder in it.text else it for it in words
    ]


def _shell(name: str, command: Sequence[Word]) -> Inner:
    words, letters = list(command[1:]), ""
    while words and (option := _text(words[0])).startswith(("-", "+")):
        del words[0]
        if option in ("--version", "--help") and not letters:
            return
        if option == "--":
            break
        if not re.fullmatch("-[celnuvx]*o|-[celnuvx]+|--(norc|noprofile|login)", option):
            raise _UnreadableError
        if option.endswith("o") and not (words and re.fullmatch(_SHELL_OPTIONS, words.pop(0).text)):
            raise _UnreadableError
        letters += "" if option.startswith("--") else option
    if "c" in letters and words:
        yield Script(_text(words[0]), bash=name == "bash")
    else:
        yield _script_file(words, command)


def _script_file(words: Sequence[Word], runner: Sequence[Word]) -> Step:
    """A script in a file is a program like any other. One from a pipe is part of this line."""
    if not words or re.search(
        r"(^|/)(dev|proc|fd|stdin|stdout|stderr|[0-9]+)(/|$)", _text(words[0])
    ):
        raise _UnreadableError
    path = words[0].text if "/" in words[0].text else f"./{words[0].text}"
    return Step([Word(path), *words[1:]], runner=Step(runner))


def _declared(name: str, arguments: Sequence[Word]) -> Inner:
    for word in _options(_DECLARING[name], arguments)[1]:
        if re.match(rf"{NAME}=(?!\()", word.text) and not word.splits:
            yield Step((), [Setting("=", word)])
        elif re.fullmatch(NAME, _text(word)):
            yield from variable(word.text) if name == "read" else [_set_to_anything(word.text)]
        else:
            raise _UnreadableError


def variable(name: str) -> Iterator[Step]:
    """The assignment by `for` or `read`. A plain lower-case name means nothing to any program."""
    if not re.fullmatch("[a-z][a-z0-9]*|_", name):
        yield _set_to_anything(name)


def _set_to_anything(name: str) -> Step:
    return Step((), [Setting("=", Word(f"{name}=...", known=False))])


def _find(arguments: Sequence[Word]) -> Inner:
    texts = [it.text for it in arguments]
    for index, word in enumerate(arguments):
        if word.text in _FIND_ACTIONS:  # each, wherever it stands: an earlier one may be a value
            ends = (
                at
                for at in range(index + 1, len(texts))
                if texts[at] == ";" or texts[at - 1 : at + 1] == ["{}", "+"]
            )
            yield Step(_filled_in(arguments[index + 1 : next(ends, None)], "{}"))
    # A word that is not known may be an action, or the end of one.
    acts = any(it in (";", "+") for it in texts) or sum(not it.known for it in arguments) > 1
    for before, word in zip(["", *texts], arguments, strict=False):
        if not word.known and (word.splits or acts or not _FIND_TESTS.fullmatch(before)):
            yield Unanalysable(" ".join(["find", *texts]))
            return


def _evaluates(name: str, arguments: Sequence[Word]) -> bool:
    """Whether a builtin may take an argument as code, as `test -v 'a[$(x)]'` does."""
    if name == "printf":
        form = next((it for it in arguments if it.text != "--"), Word(""))
        return not form.known or bool(re.search(r"^-v|%[^A-Za-z%]*[hjlLtz]*n", form.text))
    if name in ("test", "["):
        return any(it.splits for it in arguments) or any(
            (first.text == "-v" or not first.known) and ("[" in second.text or not second.known)
            for first, second in pairwise(arguments)
        )
    if name == "[[":
        return any(re.fullmatch("-(v|eq|ne|[lg][te])", it.text) for it in arguments)
    if letters := _RISKY_OPTION.get(name):
        risky = f"-[A-Za-z]*[{letters}].*|keyword|histexpand|history|posix"
        return any(
            re.fullmatch(risky, it.text, re.DOTALL) or not (it.known or it.text == "$!")
            for it in arguments
        )
    return False

"""The words of a simple command, read by bash's rules.

The parser says where commands and substitutions are. It is an editor's parser, and loose about
words: it splits at an escaped newline and misses substitutions in patterns. So the text of each
command is read again here, and anything that does not fit the parser's account is a doubt.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple, Protocol


class Word(NamedTuple):
    """A word without its quotes. If it is not `known`, the shell will make something else of it."""

    text: str
    known: bool = True
    splits: bool = False
    """It may become any number of words."""


class Token(NamedTuple):
    """A word, or with None an operator, and how it was written."""

    raw: str
    word: Word | None


class Source(Protocol):
    """The script that words are read from."""

    text: str
    bash: bool

    def doubt(self, start: int, end: int) -> None:
        """Note text whose effect cannot be told."""

    def substitution(self, start: int, end: int) -> int:
        """Analyse the bracketed construct at `start`, and give its end."""

    def script(self, text: str) -> None:
        """Analyse text that will run as a script."""


_BLANKS = re.compile(r"(?:[ \t]|\\\n)*")
_OPERATOR = re.compile(r"&>>?|[0-9]*(?:<<<|<<-?|[<>]&|>>|>\||<>|[<>](?!\())|&&|\|\||[;&|()\n]")
_DESCRIPTOR = re.compile(r"\{.*|[0-9\\\n]+", re.DOTALL)  # `{name}>` sets a variable
_PLAIN = re.compile(r"[^ \t\n;&|()<>'\"\\$`]+")
_PLAIN_IN_QUOTES = re.compile(r'[^"\\$`]+')
_PLAIN_IN_BRACES = re.compile(r"[^'\"\\$`{}()\n]+")
_EXPANDS = re.compile(
    r"[*?]|^[^[]*\[.*\]|^[^{]*\{(?>.*?(?:,|\.\.)).*\}|(?:^|[=:])~[-+0-9]", re.DOTALL
)
_SINGLE_QUOTED = re.compile(r"'([^']*)'")
_ANSI_QUOTED = re.compile(r"\$'((?:[^'\\]|\\.)*)'", re.DOTALL)
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*)`", re.DOTALL)
_PARAMETER = r"(?:[A-Za-z_][A-Za-z0-9_]*|[0-9@*#?$!-])"
_VARIABLE = re.compile(rf"\${_PARAMETER}")
# Left out are the forms that assign, or that evaluate a variable's value as code.
_BRACED = re.compile(
    rf"\$\{{(?!![^}}])#?(?:[0-9]+|{_PARAMETER})(?:\[(?:[@*]|[0-9]+)\])?"
    r"(?:(?::[0-9]+){0,2}(?=\})|:?[-+?]|[#%/^,])"
)
_NUMBERS = r"[0-9 +*/%<>=!&|^-]"
_ARITHMETIC = re.compile(rf"\$\(\((?:{_NUMBERS}|\({_NUMBERS}*\))*\)\)")


class Reader:
    """Reads a stretch of a script."""

    def __init__(self, source: Source, start: int, end: int) -> None:
        self._source, self._text = source, source.text
        self._at, self._end = start, end

    def tokens(self) -> Iterator[Token]:
        """The words and operators."""
        while self._take(_BLANKS) and (start := self._at) < self._end:
            word = None if self._take(_OPERATOR) else self._word()
            raw = self._text[start : self._at]
            descriptor = word and self._ahead(1) in ("<", ">") and _DESCRIPTOR.fullmatch(raw)
            if raw[0] == "#" or descriptor:
                self._source.doubt(start, self._end)
            yield Token(raw, word)

    def expand(self) -> None:
        """Find the substitutions in text where quotes are not special, as in a here-document."""
        while self._at < self._end:
            self._double_quoted()

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at, self._end):
            self._at = found.end()
        return found

    def _ahead(self, size: int) -> str:
        return self._text[self._at : min(self._at + size, self._end)]

    def _skip_unreadable(self) -> Word:
        self._source.doubt(self._at, self._end)
        self._at += 1
        return Word("", known=False)

    def _word(self) -> Word:
        pieces: list[Word] = []
        bare = ""
        while ahead := self._ahead(2):
            if plain := self._take(_PLAIN):
                bare += plain[0]
                pieces.append(Word(plain[0]))
            elif ahead[0] in "'\"\\$`" or ahead in ("<(", ">("):
                pieces.append(self._special(ahead))
            else:
                break
        word = _joined(pieces)
        return Word(word.text, known=False, splits=True) if _EXPANDS.search(bare) else word

    def _special(self, ahead: str) -> Word:
        if ahead[0] == "'":
            return (
                Word(found[1]) if (found := self._take(_SINGLE_QUOTED)) else self._skip_unreadable()
            )
        if ahead[0] == '"':
            start, self._at = self._at, self._at + 1
            word, closed = self._double_quoted()
            if not closed:
                self._source.doubt(start, self._end)
            return word
        if ahead[0] == "\\" and ahead[1:]:
            self._at += 2
            return Word(ahead[1].strip("\n"))
        if ahead == "$'" and self._source.bash and (found := self._take(_ANSI_QUOTED)):
            return Word(found[1], known="\\" not in found[1])
        if ahead in ("\\", "$'", '$"'):
            return self._skip_unreadable()
        return self._expansion(quoted=False)

    def _double_quoted(self) -> tuple[Word, bool]:
        pieces: list[Word] = []
        while ahead := self._ahead(2):
            if plain := self._take(_PLAIN_IN_QUOTES):
                pieces.append(Word(plain[0]))
            elif ahead[0] == '"':
                self._at += 1
                return _joined(pieces), True
            elif ahead[0] == "\\":
                self._at += len(ahead)
                pieces.append(Word(ahead[1:].strip("\n") if ahead[1:] in '$`"\\\n' else ahead))
            else:
                pieces.append(self._expansion(quoted=True))
        return _joined(pieces), False

    def _expansion(self, *, quoted: bool) -> Word:
        start, ahead = self._at, self._ahead(3)
        if ahead[0] == "`":
            if not (found := self._take(_BACKTICKS)):
                return self._skip_unreadable()
            if '\\"' in found[1] or "\\\n" in found[1]:  # what these mean depends on the setting
                self._source.doubt(start, self._at)
            self._source.script(re.sub(r"\\([$`\\])", r"\1", found[1]))
        elif self._take(_BRACED):
            self._operand(start)
        elif self._take(_VARIABLE) or self._take(_ARITHMETIC):
            if self._text[start : self._at + 1] in ("$$(", "$${"):  # bash reads these two ways
                self._source.doubt(start, self._end)
        elif ahead[1:2] in ("(", "{", "["):
            self._at = self._source.substitution(start, self._end)
        elif ahead == "$\\\n":
            return self._skip_unreadable()
        else:
            self._at += 1
            return Word("$")
        raw = self._text[start : self._at]
        return Word(raw, known=False, splits=not quoted or "@" in raw)

    def _operand(self, start: int) -> None:
        """Read to the end of `${name:-...`. How quotes nest in there varies, so they are doubts."""
        while ahead := self._ahead(1):
            if ahead == "}":
                self._at += 1
                return
            if ahead in "$`":
                self._expansion(quoted=True)
            elif not self._take(_PLAIN_IN_BRACES):
                self._source.doubt(start, self._end)
                self._at += 1
        self._source.doubt(start, self._end)


def _joined(pieces: list[Word]) -> Word:
    if len(pieces) == 1:
        return pieces[0]
    text = "".join(it.text for it in pieces)
    return Word(text, all(it.known for it in pieces), any(it.splits for it in pieces))

"""Finding every simple command of a command line, with tree-sitter's grammar of bash.

The tree is trusted only as far as it is checked. Each character must be accounted for: by a simple
command that `shell_words` reads the same way, by a keyword or operator that stands where bash
would take it for one, or by blanks. The rest is `Unanalysable`, which no rule allows. Commands
are still collected from doubtful text, for guards to deny.
"""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from lite_agent.strategies.policies import shell_wrappers
from lite_agent.strategies.policies.shell_steps import Setting, Step, Unanalysable
from lite_agent.strategies.policies.shell_words import Reader, Token, Word
from lite_agent.strategies.policies.shell_wrappers import NAME

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_LENGTH = 200_000
MAX_DEPTH = 50
MAX_PARTS = 2_000
MAX_BARS = 2_000
MAX_WORDS = 20_000
MAX_SECONDS = 0.5
_CHUNK = 512

_SIMPLE = {"command", "declaration_command", "unset_command", "test_command"}
_SIMPLE |= {"variable_assignment", "variable_assignments"}
_CHAINS = {"list", "pipeline", "negated_command"}
_BLOCKS = {"program", "subshell", "compound_statement", "do_group", "while_statement"}
_BLOCKS |= {"if_statement", "elif_clause", "else_clause", "function_definition"}
_BLOCKS |= {"for_statement", "case_statement", "case_item"}
_STATEMENTS = _SIMPLE | _CHAINS | _BLOCKS | {"redirected_statement", "c_style_for_statement"}
_REDIRECTS = {"file_redirect", "herestring_redirect", "heredoc_redirect"}
_KEYWORD = re.compile(
    r"[!{}]|if|then|elif|else|fi|for|select|in|while|until|do|done|case|esac|function|\]\]"
)
_PUNCTUATION = {";", "&", "&&", "||", "|", "|&", "(", ")", ";;", ";&", ";;&", "$(", "<(", ">("}
_GAP = re.compile(r"(?:[ \t\n]|\\\n(?=[ \t\n])|(?<=[ \t\n])\\\n)*")
_ASSIGNMENT = re.compile(rf"{NAME}\+?=")
_DELIMITER = re.compile(r"""([\w.-]+)|\\([\w.-]+)|'([\w. -]+)'|"([\w. -]+)\"""")
_DECLARATIONS = ("export", "declare", "local", "readonly", "typeset")
_ENDS_WORD = " \t\n;&|()<>"


class _LimitError(Exception):
    """The line is too much to analyse."""


def analyse(line: str) -> list[Step | Unanalysable]:
    """Everything that a command line would do."""
    analysis = _Analysis()
    try:
        analysis.script(line, bash=True)
    except _LimitError as limit:
        analysis.parts.insert(0, Unanalysable(f"a command line {limit}"))
    except RecursionError:
        analysis.parts.insert(0, Unanalysable("a command line nested too deeply"))
    return analysis.parts


@cache
def _language() -> Language:
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


class _Analysis:
    """The parts found so far, and the limits, over a line and the scripts inside it."""

    def __init__(self) -> None:
        self.parts: list[Step | Unanalysable] = []
        self._language = _language()
        self._depth = self._words = 0
        self._deadline = time.thread_time() + MAX_SECONDS

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise _LimitError(f"nested more than {MAX_DEPTH} deep")

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1

    def add(self, part: Step | Unanalysable) -> None:
        if len(self.parts) >= MAX_PARTS:
            raise _LimitError(f"of more than {MAX_PARTS:,} parts")
        self._words += len(part.words) + len(part.settings) if isinstance(part, Step) else 0
        if self._words > MAX_WORDS:
            raise _LimitError(f"of more than {MAX_WORDS:,} words")
        self.parts.append(part)

    def script(self, text: str, *, bash: bool) -> None:
        if len(text) > MAX_LENGTH:
            raise _LimitError(f"of more than {MAX_LENGTH:,} characters")
        if text.count("|") > MAX_BARS:  # a broken pipeline costs the parser its length squared
            raise _LimitError(f"with more than {MAX_BARS:,} `|` characters")
        root = self._parse(text)
        script = _Script(self, text, root, bash)
        if root.has_error or "\0" in text:
            script.doubt(0, len(text))
        script.block(root, root.children, 0, len(text))

    def _parse(self, text: str) -> Node:
        from tree_sitter import Parser

        # Only ASCII is syntax. With a byte for each character, offsets hold for the text too.
        data = (text if text.isascii() else re.sub(r"[^\0-\x7f]", "_", text)).encode()
        parser = Parser(self._language)
        if len(data) <= _CHUNK and not self._depth:
            return parser.parse(data).root_node

        def read(offset: int, _: object) -> bytes:  # recovery from errors can take minutes
            return data[offset : offset + _CHUNK] if time.thread_time() < self._deadline else b""

        root = parser.parse(read).root_node
        if time.thread_time() >= self._deadline:
            raise _LimitError(f"that takes over {MAX_SECONDS} s to parse")
        return root

    def command(self, words: Sequence[Word], settings: Sequence[Setting], *, bash: bool) -> None:
        """Add a simple command, its settings, and what it runs."""
        if words:
            self.add(step := Step(words, settings))
            if _KEYWORD.fullmatch(words[0].text) or re.match(rf"{NAME}(\+?=|\[)", words[0].text):
                self.add(Unanalysable(step.text))
        for setting in settings:
            self.add(Step(words, settings, setting))
        if not words or not words[0].known:
            return
        with self:
            for found in shell_wrappers.inner(words):
                if isinstance(found, Step) and not found.runner:
                    self.command(found.words, found.settings, bash=bash)
                elif isinstance(found, Step | Unanalysable):
                    self.add(found)
                else:
                    self.script(found.text, bash=bash if found.bash is None else found.bash)


class _Script:
    """One parsed text. If it is not for `bash`, what only bash understands is a doubt."""

    def __init__(self, analysis: _Analysis, text: str, root: Node, bash: bool) -> None:
        self._analysis, self._root = analysis, root
        self.text, self.bash = text, bash
        self._doubted = False
        self._openers: set[int] = set()  # where the commands end whose here-documents were checked

    def doubt(self, start: int, end: int) -> None:
        if not self._doubted:
            self._doubted = True
            self._analysis.add(Unanalysable(self.text[start:end]))

    def script(self, text: str) -> None:
        with self._analysis:
            self._analysis.script(text, bash=self.bash)

    def substitution(self, start: int, end: int) -> int:
        token = self._root.descendant_for_byte_range(start + 1, start + 2)
        node = token.parent if token and token.end_byte - start in (2, 3) else None
        with self._analysis:
            if node is None or not start + 2 < node.end_byte <= end:
                self.doubt(start, end)
                if self.text[start + 1] == "(":
                    self.script(self.text[start + 2 : end].partition(")")[0])
                return start + 2
            if node.type.endswith("_substitution") and not self.text.startswith("((", start + 1):
                first, *rest = node.children
                if first.end_byte != start + 2 or self.text[node.end_byte - 1] != ")":
                    self.doubt(start, end)
                self.block(node, rest, start + 2, node.end_byte)
            else:
                self.doubt(start, node.end_byte)
                Reader(self, start + 2, node.end_byte).expand()
        return node.end_byte

    def block(self, node: Node, children: Sequence[Node], at: int, end: int) -> None:
        """Walk statements, and check the keywords, operators and blanks between them."""
        unended = False  # bash would take a word that came next for an argument
        for child in children:
            kind, start, stop = child.type, child.start_byte, child.end_byte
            unended = self._gap(at, start) and unended
            if kind == "comment":
                self._comment(start, stop)
            elif kind in _STATEMENTS:
                if unended:
                    self.doubt(start, stop)
                self._statement(child, stop)
                unended = kind not in ("case_item", "elif_clause", "else_clause")
            elif not child.is_named:
                self._token(kind, start, stop, unended)
                unended = False
            elif kind in _REDIRECTS:
                self._simple(start, stop, command=False)
            else:
                self._operand(node, child)
            at = stop
        self._gap(at, end)

    def _gap(self, start: int, end: int) -> bool:
        """Check the blanks between nodes, and tell whether the line goes on."""
        if start == end:
            return True
        if not _GAP.fullmatch(self.text, start, end):
            self.doubt(start, len(self.text))
        return "\n" not in self.text[start:end].replace("\\\n", "")

    def _comment(self, start: int, end: int) -> None:
        line = self.text[start : end + 1].partition("\n")[0]
        if self.text[start - 1 : start] not in " \t\n;" or len(line) != end - start:
            self.doubt(start, end)

    def _token(self, kind: str, start: int, end: int, unended: bool) -> None:
        after = self.text[end : end + 1]
        if _KEYWORD.fullmatch(kind):
            sound = not unended and after in _ENDS_WORD and kind != "select"
            sound = sound and kind + after != "!("  # a glob, with one of bash's options
        else:
            sound = kind in _PUNCTUATION and kind + after not in ("((", "&>")
        if not sound or self.text[start:end] != kind:
            self.doubt(start, len(self.text))

    def _operand(self, parent: Node, node: Node) -> None:
        """A word of `for` or `case`, or a function's name."""
        start, end = node.start_byte, node.end_byte
        if parent.type not in (
            "for_statement",
            "case_statement",
            "case_item",
            "function_definition",
        ):
            self._salvage(node)
            return
        tokens = list(Reader(self, start, end).tokens())
        if len(tokens) != 1 or not tokens[0].word or self.text[end : end + 1] not in _ENDS_WORD:
            self.doubt(start, end)
        elif parent.type == "function_definition":
            self._analysis.add(Step([Word("function"), tokens[0].word]))
        elif node.type == "variable_name":
            for step in shell_wrappers.variable(tokens[0].raw):
                self._analysis.command((), step.settings, bash=self.bash)

    def _salvage(self, node: Node) -> None:
        self.doubt(node.start_byte, node.end_byte)
        with self._analysis:
            for child in node.named_children:
                if child.type in _STATEMENTS:
                    self._statement(child, child.end_byte)
                else:
                    self._salvage(child)

    def _statement(self, node: Node, end: int) -> None:
        """`end` is past any redirections, which the parser hangs on a whole chain."""
        kind = node.type
        if kind in _SIMPLE:
            self._simple(node.start_byte, end)
        elif kind == "redirected_statement":
            self._redirected(node, end)
        elif kind in _CHAINS:
            *before, last = node.children
            while before and before[0].type in _CHAINS:  # a long chain is not a deep one
                before[:1] = before[0].children
            with self._analysis:
                self.block(node, before, node.start_byte, last.start_byte)
                self._statement(last, end)
        elif kind in _BLOCKS:
            with self._analysis:
                self.block(node, node.children, node.start_byte, node.end_byte)
            if end > node.end_byte:
                self._simple(node.end_byte, end, command=False)
        else:
            self._salvage(node)

    def _redirected(self, node: Node, end: int) -> None:
        first, last = node.children[0], node.children[-1]
        if last.type == "heredoc_redirect":
            if end != last.end_byte:
                self.doubt(node.start_byte, end)
            end = self._here_document(last)
        if first.type in _REDIRECTS:
            self._simple(node.start_byte, end)
        else:
            with self._analysis:
                self._statement(first, end)

    def _here_document(self, node: Node) -> int:
        """Analyse the body and the rest of the line; give the end of the command that reads it."""
        head = [it for it in node.children if it.type not in ("heredoc_body", "heredoc_end")]
        opener = next((it for it in head if it.type == "heredoc_start"), node)
        line_end = self.text.find("\n", opener.end_byte)
        chained = (it for it in head if it.type in ("pipeline", "&&", "||", "comment"))
        end = next((it.start_byte for it in chained), line_end)
        found = _DELIMITER.fullmatch(self.text, opener.start_byte, opener.end_byte)
        if not found or not head[-1].end_byte <= line_end < node.end_byte:
            self._salvage(node)
            return opener.end_byte
        self.block(node, [it for it in head if it.start_byte >= end], end, line_end)
        # In a substitution, bash also ends the body at some lines that only begin like the end.
        delimiter = re.escape(found[found.lastindex or 0])
        closing = re.compile(rf"\n([ \t]*){delimiter}(.*)").search(self.text, line_end)
        indent = "\t" if any(it.type == "<<-" for it in head) else ""
        body_end = closing.start() if closing else node.end_byte
        if (
            not closing
            or closing.end() != node.end_byte
            or closing[1].strip(indent) + closing[2]
            or self.text[opener.end_byte] not in _ENDS_WORD
            or self.text[line_end - 1] == "\\"
            or (found[1] and "\\\n" in self.text[line_end : body_end + 1])
        ):
            self.doubt(node.start_byte, node.end_byte)
        if found[1]:
            Reader(self, line_end, body_end).expand()
        self._openers.add(end)
        return end

    def _simple(self, start: int, end: int, *, command: bool = True) -> None:
        """Read a simple command, or with `command` false, the redirections of a block."""
        tokens = list(Reader(self, start, end).tokens())
        ends_line = self.text[end : end + 1] in " \t\n;&|)"
        documents = sum(
            not it.word and it.raw.lstrip("0123456789") in ("<<", "<<-") for it in tokens
        )
        if not ends_line or documents != (end in self._openers):
            self.doubt(start, len(self.text))
        if tokens and tokens[0].raw == "[[":
            raws = [it.raw for it in tokens]
            if not self.bash or "]]" not in raws or raws.index("]]") != len(raws) - 1:
                self.doubt(start, end)
            tokens = [
                Token(it.raw, Word(it.raw)) if it.raw in ("&&", "||") else it for it in tokens
            ]
        words: list[Word] = []
        settings: list[Setting] = []
        remaining = iter(tokens)
        for raw, word in remaining:
            if word is None and raw[-1] in "<>-&|" and ("<" in raw or ">" in raw):
                target = next(remaining, Token("", None))
                if not target.word or (raw[0] == "&" and not self.bash) or _is_odd(raw, target):
                    self.doubt(start, end)
                settings += _opened(raw, target.word or Word(""))
            elif word is None:  # the parser saw one command, where bash sees more
                self.doubt(start, end)
                self._analysis.command(words, settings, bash=self.bash)
                words, settings = [], []
            elif not words and _ASSIGNMENT.match(raw):
                settings.append(Setting("=", word))
            elif self.bash and tokens[0].raw in _DECLARATIONS and _ASSIGNMENT.match(raw):
                words.append(word._replace(splits=False))
            else:
                words.append(word)
        if words and not command:
            self.doubt(start, end)
        self._analysis.command(words, settings, bash=self.bash)


def _is_odd(operator: str, target: Token) -> bool:
    """Whether shells end the descriptor or the target elsewhere than at a blank."""
    if operator.endswith("&"):  # and bash expands a file's name twice after this one
        return operator[:2].isdigit() or not re.fullmatch(r"-|[\w./][\w./-]*", target.raw)
    return operator[:2].isdigit()


def _opened(operator: str, target: Word) -> list[Setting]:
    """The files that a redirection opens."""
    if "<<" in operator or target == Word("/dev/null"):
        return []
    if operator.endswith("&") and target.known and re.fullmatch("[0-9]+-?|-", target.text):
        return []
    return [Setting(kind, target) for kind in ("<", ">") if kind in operator]

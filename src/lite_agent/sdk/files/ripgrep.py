"""ripgrep as a sieve: it names the files that may match, and decides nothing.

Its answer only has to leave no file out. Each one is then held to our ignore rules and searched by
our engine, so the results do not depend on whether it is installed.
"""

from __future__ import annotations

import os
import re
import shutil
from subprocess import DEVNULL

import anyio

from lite_agent.sdk.files.matching import MAX_LINE
from lite_agent.strategies.policies.path_names import below

_TOKEN = re.compile(
    r"""(?P<same>   \(\?: | \((?![?*]) | \) | \| | (?:[*+?]|\{\d+(?:,\d*)?\})\??(?![*+?{]) )
      | (?P<set>    \. | \\[dDsSwWt]
                  | \[ \^? -? (?: \w-\w | (?:\\[dDsSwWt.\\\[\]^$*+?(){}|-] | [^\\\[\]&~^-])
                                          (?!-[^\]]) )+ -? \] )
      | (?P<edge>   \\[bB] | [$^] )
      | (?P<letter> \\[^0-9A-Za-z] | [^\\\[(){*+?] )""",
    re.VERBOSE | re.ASCII,
)
# Where the engines' ideas of Unicode differ, or a file is not UTF-8, any such letter will do.
_NOT_ASCII = r"[\x80-\xff]{1,4}"
_EDGES = {"^": r"(?:^|\r)", "$": r"(?:$|\r)"}
_FOLDS = {"i": r"\xc4[\xb0\xb1]", "k": r"\xe2\x84\xaa", "s": r"\xc5\xbf"}
_TOO_LARGE = re.compile(rb": ignoring (\./.*?): \d+ bytes$", re.MULTILINE)
_OPTIONS = (
    *("--no-config", "--files-with-matches", "--null", "--text", "--hidden", "--no-mmap"),
    *("--no-require-git", "--no-ignore-global", "--no-ignore-parent", "--no-ignore-exclude"),
    # It holds a whole line in memory, so it leaves large files to us, and names them on stderr.
    *(f"--max-filesize={MAX_LINE}", "--debug"),
)


def widened(pattern: str, ignore_case: bool) -> str | None:
    """A pattern for ripgrep that matches at least the same lines; None for unusual syntax."""
    if pattern.startswith("(?i)"):
        pattern, ignore_case = pattern[4:], True
    parts, at = ["(?i-u)" if ignore_case else "(?-u)"], 0
    while at < len(pattern):
        if not (token := _TOKEN.match(pattern, at)):
            return None
        at, text = token.end(), token[0]
        if token.lastgroup == "same":
            parts.append(text)
        elif token.lastgroup == "edge":
            # These take up a CR, which is safe only at the pattern's own ends.
            is_outermost = token.start() == 0 if text == "^" else at == len(pattern)
            parts.append(_EDGES.get(text, "(?:)") if is_outermost else "(?:)")
        elif token.lastgroup == "set":
            if not text.isascii():
                text = "."
            parts.append(f"(?:{text}|{_NOT_ASCII})")
        else:
            parts.append(_letter(text[-1], ignore_case))
    return "".join(parts)


def _letter(letter: str, ignore_case: bool) -> str:
    if not letter.isascii():
        if ignore_case:
            return f"(?:[iks]|{_NOT_ASCII})"
        as_utf8 = "".join(f"\\x{it:02x}" for it in letter.encode("utf-8", "surrogatepass"))
        western = letter.encode("cp1252", "ignore") or letter.encode("latin-1", "ignore")
        return f"(?:{as_utf8}|\\x{western[0]:02x})" if western else f"(?:{as_utf8})"
    if ignore_case and letter.lower() in _FOLDS:
        return f"(?:{letter}|{_FOLDS[letter.lower()]})"
    return f"\\x{ord(letter):02x}"


async def candidates(
    root: str, start: str, pattern: str, glob: str | None, use_ignores: bool
) -> list[str] | None:
    """The names below `start` that may match a `widened` pattern; None if ripgrep cannot say."""
    program = shutil.which("rg")
    if program is None or any(
        below(form(program), root) is not None for form in (os.path.abspath, os.path.realpath)
    ):
        return None  # one in the workspace could be the model's work, and would run unconfined
    command = [os.path.abspath(program), *_OPTIONS, f"--regexp={pattern}"]
    command += [] if use_ignores else ["--no-ignore"]
    command += [f"--glob={glob}"] if glob and re.fullmatch(r"\*?[\w.-]+", glob) else []
    try:
        done = await anyio.run_process(
            [*command, "--glob=!.git", "./"],
            stdin=DEVNULL,
            cwd=os.path.join(root, start),
            check=False,
        )
    except OSError:
        return None
    if done.returncode not in (0, 1) and not _only_unreadable(done.returncode, done.stderr):
        return None
    found = b"\0".join([done.stdout, *_TOO_LARGE.findall(done.stderr)])
    prefix = start and f"{start}/"
    return [prefix + it[2:] for it in os.fsdecode(found).split("\0") if it.startswith("./")]


def _only_unreadable(status: int, stderr: bytes) -> bool:
    """Whether its only errors were files that we could not read either."""
    errors = [it for it in stderr.splitlines() if b"DEBUG|" not in it[:12]]
    return status == 2 and bool(errors) and all(it.endswith(b"(os error 13)") for it in errors)

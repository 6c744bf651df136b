"""What a command line would do, as the parts that rules judge."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from lite_agent.strategies.policies.shell_words import Word


class Setting(NamedTuple):
    """A variable that is set (`NAME=`), or a file that is opened (`<` or `>`), and its value."""

    kind: Literal["=", "<", ">"]
    word: Word
    """`NAME=value`, or the file."""

    @property
    def text(self) -> str:
        """As a pattern would say it."""
        return self.word.text if self.kind == "=" else f"{self.kind} {self.word.text}"


@dataclass(slots=True)
class Step:
    """A simple command, or with `setting`, one of its assignments and redirections."""

    words: Sequence[Word]
    settings: Sequence[Setting] = ()
    setting: Setting | None = None
    runner: Step | None = None
    """For a script in a file, the command that hands it to a shell."""
    keys: Sequence[str] | None = None
    program: str | None = field(init=False)

    def __post_init__(self) -> None:
        known = self.words and self.words[0].known
        self.program = program_name(self.words[0].text) if known else None

    @property
    def text(self) -> str:
        """What to call it when a decision is explained."""
        return self.setting.text if self.setting else " ".join(it.text for it in self.words)


@dataclass(frozen=True, slots=True)
class Unanalysable:
    """Text whose effect cannot be told."""

    text: str
    keys: None = None


def program_name(text: str) -> str:
    """A program without its folder or letter case."""
    return text.rpartition("/")[2].casefold()

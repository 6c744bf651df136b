"""The invariants by name, and what was found of each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, get_args

from lite_agent.core import ConfigError, LiteAgentError

Invariant = Literal[
    "loopback",
    "local-model",
    "probe",
    "codec",
    "tokenizer",
    "window",
    "sandbox",
    "deny-by-default",
    "tool-security",
    "out-of-reach",
    "storage",
    "audit",
]
Status = Literal["ok", "warning", "skipped", "broken"]


@dataclass(frozen=True, slots=True)
class Check:
    """What was found of one invariant. `fix` is the way out, if it is broken.

    With a `warning` it holds, within a limit that `detail` states. It is `skipped` if it could not
    be checked because another is broken.
    """

    name: Invariant
    status: Status
    detail: str
    fix: str = ""


class InvariantError(ConfigError):
    """The local agent will not run. `broken` has every check that was found to be so."""

    def __init__(self, broken: Sequence[Check]) -> None:
        super().__init__(tuple(broken))
        self.broken = tuple(broken)

    @property
    def invariant(self) -> Invariant:
        """The name of the first."""
        return self.broken[0].name

    def __str__(self) -> str:
        lines = (f"The invariant {it.name!r} is broken: {it.detail} {it.fix}" for it in self.broken)
        return "\n".join(lines)


def invariant_error(name: Invariant, detail: str, fix: str) -> InvariantError:
    """The error for one invariant."""
    return InvariantError([Check(name, "broken", detail, fix)])


class Findings:
    """Gathers checks, so that one failure does not hide the next."""

    def __init__(self) -> None:
        self._found: list[Check] = []

    def holds(self, name: Invariant, detail: str) -> None:
        """Note that an invariant holds."""
        self._found.append(Check(name, "ok", detail))

    def warn(self, name: Invariant, detail: str) -> None:
        """Note that it holds within a limit."""
        self._found.append(Check(name, "warning", detail))

    def skip(self, name: Invariant) -> None:
        """Note that it could not be checked in full."""
        self._found.append(Check(name, "skipped", "Mend what is broken first."))

    def fail(self, name: Invariant, detail: str, fix: str) -> None:
        """Note that it is broken."""
        self._found.append(Check(name, "broken", detail, fix))

    @contextmanager
    def checking(self, name: Invariant, fix: str) -> Iterator[None]:
        """An error ends the block, and breaks the invariant that it names, or else this one."""
        try:
            yield
        except InvariantError as error:
            self._found += error.broken
        except (LiteAgentError, OSError) as error:
            self.fail(name, f"{str(error).rstrip('.')}.", fix)

    def abort_if_broken(self) -> None:
        """Raise `InvariantError` with all that is broken so far."""
        if failures := [it for it in self.checks() if it.status == "broken"]:
            raise InvariantError(failures)

    def checks(self) -> list[Check]:
        """One for each invariant, which tells the worst that was found."""
        return [self._merged(name) for name in get_args(Invariant)]

    def _merged(self, name: Invariant) -> Check:
        found = [it for it in self._found if it.name == name]
        if not found:
            return Check(name, "skipped", "Mend what is broken first.")
        worst: Status = max((it.status for it in found), key=get_args(Status).index)
        found = [it for it in found if it.status == worst]
        details, fixes = (it.detail for it in found), (it.fix for it in found)
        return Check(name, worst, " ".join(dict.fromkeys(details)), " ".join(dict.fromkeys(fixes)))

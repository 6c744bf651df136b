"""What a run found, as text, JSON and JUnit XML."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import asdict, dataclass
from textwrap import indent
from typing import get_args
from xml.etree import ElementTree

from lite_agent.testing.conformance.kit.case import Outcome


@dataclass(frozen=True, slots=True)
class Failure:
    """How a rule was broken, and how to see it again."""

    expected: str
    actual: str
    reproduction: str
    seed: int
    hint: str

    def __str__(self) -> str:
        lines = [f"expected: {self.expected}", f"actual:   {self.actual}"]
        if self.reproduction:
            lines += ["reproduction:", indent(self.reproduction, "    ")]
        return "\n".join([*lines, f"seed: {self.seed}", f"hint: {self.hint}"])


@dataclass(frozen=True, slots=True)
class Result:
    """One rule's outcome. `reason` says why it was skipped or is not offered."""

    rule: str
    sentence: str
    outcome: Outcome
    seconds: float = 0.0
    reason: str | None = None
    failure: Failure | None = None

    def __str__(self) -> str:
        if self.failure:
            return f"FAIL        {self.rule}: {self.sentence}\n{indent(str(self.failure), '    ')}"
        return f"{self.outcome:<11} {self.rule}" + (f": {self.reason}" if self.reason else "")


@dataclass(frozen=True, slots=True)
class Report:
    """The results of a suite. It is true if no rule failed."""

    role: str
    seed: int
    results: tuple[Result, ...]

    @property
    def failures(self) -> tuple[Result, ...]:
        """The results of the rules that failed."""
        return tuple(result for result in self.results if result.outcome == "fail")

    @property
    def conforms(self) -> bool:
        """Whether no rule failed."""
        return not self.failures

    @property
    def summary(self) -> str:
        """The verdict and the counts, in a line."""
        counts = ", ".join(f"{outcome}: {count}" for outcome, count in self._counts().items())
        verdict = "conforms" if self else "does not conform"
        return f"The {self.role} {verdict} ({counts}; seed {self.seed})."

    def __bool__(self) -> bool:
        return self.conforms

    def __str__(self) -> str:
        return "\n".join([*map(str, self.results), "", self.summary])

    def __repr__(self) -> str:
        return f"<Report: {' '.join([self.summary, *(it.rule for it in self.failures)])}>"

    def _counts(self) -> dict[str, int]:
        counts = Counter(result.outcome for result in self.results)
        return {outcome: counts[outcome] for outcome in get_args(Outcome)}

    def to_json(self) -> str:
        """The report as one JSON object."""
        verdict = {"version": 1, "conforms": self.conforms, "counts": self._counts()}
        return json.dumps(verdict | asdict(self), indent=2)

    def to_junit(self) -> str:
        """The report as JUnit XML, in which "not offered" is a kind of skip."""
        counts, root = self._counts(), ElementTree.Element("testsuites")
        suite = ElementTree.SubElement(root, "testsuite", name=self.role, errors="0")
        suite.set("tests", str(len(self.results)))
        suite.set("failures", str(counts["fail"]))
        suite.set("skipped", str(counts["skipped"] + counts["not offered"]))
        suite.set("time", f"{sum(result.seconds for result in self.results):.3f}")
        for result in self.results:
            case = ElementTree.SubElement(suite, "testcase", classname=self.role, name=result.rule)
            case.set("time", f"{result.seconds:.3f}")
            if result.failure:
                failure = ElementTree.SubElement(case, "failure", message=result.sentence)
                failure.text = _printable(str(result.failure))
            elif result.outcome != "pass":
                message = _printable(f"{result.outcome}: {result.reason}")
                ElementTree.SubElement(case, "skipped", message=message)
        ElementTree.indent(root)
        return ElementTree.tostring(root, encoding="unicode") + "\n"


def _printable(text: str) -> str:
    return "".join(it if it.isprintable() or it == "\n" else ascii(it)[1:-1] for it in text)

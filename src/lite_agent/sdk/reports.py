"""How subagents ended, and what their parent's model and log are told."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from lite_agent.core import Pending, RunResult, ToolError, dumps
from lite_agent.foundation.redaction import hide_and_log
from lite_agent.sdk.background import Status
from lite_agent.strategies.sandboxes.output import OutputBuffer

KIND = "subagent"

_LONGEST_SUMMARY = 100_000


@dataclass(frozen=True, slots=True)
class Report:
    """How a subagent ended."""

    id: str
    status: Status
    output: str

    @classmethod
    def of(cls, id: str, result: RunResult[Any]) -> Report:
        """Judge a run."""
        match result.stop_reason:
            case "stop":
                return cls(id, "completed", result.text)
            case "aborted":
                return cls(id, "cancelled", result.text)
            case "suspended":
                advice = f"It waits for the user. Call `agent` with resume={id!r} and no prompt."
                return cls(id, "suspended", advice)
        return cls(id, "failed", f"It ended early ({result.stop_reason}). {result.text}".strip())

    @classmethod
    def of_error(cls, id: str, error: Exception) -> Report:
        """A run that raised."""
        return cls(id, "failed", hide_and_log(f"{type(error).__name__}: {error}"))


def note_of(id: str, kind: str) -> dict[str, Any]:
    """The entry, under `KIND`, by which a subagent is found again to be resumed."""
    return {"v": 1, "id": id, "agent": kind}


def overall(reports: Sequence[Report]) -> Status:
    """How a batch ended."""
    statuses = {report.status for report in reports}
    if len(statuses) == 1:
        return statuses.pop()
    return "partial" if "completed" in statuses else "failed"


def answer(outcomes: Sequence[Any], *, single: bool) -> object:
    """The result of the `agent` call, or the first thing that it waits for."""
    if waiting := [it for it in outcomes if isinstance(it, Pending)]:
        return waiting[0]
    if not single:
        return {"status": overall(outcomes), "results": list(map(asdict, outcomes))}
    if outcomes[0].status != "completed":
        raise ToolError(_told(outcomes[0]))
    return _told(outcomes[0])


def interruption(reports: Sequence[Report], *, single: bool) -> ToolError:
    """The result of a call that was aborted: what was finished, and the ids to resume."""
    if single:
        return ToolError(_told(reports[0]))
    batch = {"status": "cancelled", "results": list(map(asdict, reports))}
    return ToolError(dumps(batch))


def summary(reports: Sequence[Report]) -> str:
    """Each report within an equal share of the room: a message is not spilled as a result is."""
    parts = []
    for report in reports:
        ends = OutputBuffer(_LONGEST_SUMMARY // len(reports))
        ends.write(_told(report))
        parts.append(ends.text())
    return "\n\n".join(parts)


def _told(report: Report) -> str:
    return f"{report.output}\n[subagent {report.id}: {report.status}]".lstrip()

"""What the agent is doing, in words. `lite-agent run` and the REPL both show these lines."""

from __future__ import annotations

from collections.abc import Iterator

from lite_agent.core import Event, ToolCall, ToolResult, dumps

_RESULT_LINES = 3
_MAIN_ARGUMENTS = ("command", "pattern", "path", "question", "prompt")


def activity(event: Event, *, as_log: bool = False) -> Iterator[tuple[str, str]]:
    """The lines for an event, each with its style. Pass each line to `one_line`.

    A log has one line for each event, with all of a call's arguments.
    """
    match event.type:
        case "model_call_start" if event.attempt > 1:
            yield f"Trying again, attempt {event.attempt}: {event.model}", "yellow"
        case "tool_use":
            main = None if as_log else _main_argument(event.call)
            yield f"-> {event.call.name} {main or _arguments(event.call)}", "cyan"
        case "tool_result":
            style = "red" if event.result.is_error else "dim"
            first, *rest = [event.result.text] if as_log else _first_lines(event.result)
            yield (
                f"<- {event.call.name}{' failed' if event.result.is_error else ''}: {first}",
                style,
            )
            yield from ((f"   {line}", style) for line in rest)
        case "compaction":
            yield f"Compacted {event.before} messages to {event.after}.", "dim"
        case "background_completed":
            yield f"Background job {event.task_id}: {event.status}.", "cyan"
        case "diagnostic" if event.code != "input_withdrawn":  # the error that follows says it
            yield f"note: {event.message}", "yellow"


def _main_argument(call: ToolCall) -> str | None:
    values = (call.arguments.get(name) for name in _MAIN_ARGUMENTS)
    return next((it for it in values if isinstance(it, str)), None)


def _arguments(call: ToolCall) -> str:
    return call.malformed or dumps(call.arguments)


def _first_lines(result: ToolResult) -> list[str]:
    lines = result.text.strip("\n").expandtabs(4).replace("\r\n", "\n").split("\n")
    if len(lines) > _RESULT_LINES:
        lines[_RESULT_LINES:] = [f"({len(lines) - _RESULT_LINES:,} more lines)"]
    return lines

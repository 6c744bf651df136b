"""Standard input as a prompt, or as a part of one."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from glob import glob
from threading import Thread

from lite_agent.core import ConfigError
from lite_agent.strategies.text import decode_exactly

LIMIT = 16 << 20
_PATIENCE = 3.0  # seconds


def whole_input() -> str:
    """All of standard input, however long it takes."""
    return as_prompt(sys.stdin.buffer.read(LIMIT + 1) if sys.stdin else b"")


def ready_input() -> str:
    """What is piped in, to its end. Only a pipe that stays silent and has no source is left."""
    try:
        if sys.stdin is None or sys.stdin.isatty():
            return ""
        descriptor = sys.stdin.fileno()
    except (OSError, ValueError):
        return ""
    data = bytearray()

    def read() -> None:
        with suppress(OSError):  # `nohup` leaves it open for writing only
            while len(data) <= LIMIT and (chunk := os.read(descriptor, 1 << 16)):
                data.extend(chunk)

    reader = Thread(target=read, daemon=True)
    reader.start()
    reader.join(_PATIENCE)
    if reader.is_alive():
        # A parent may hand down a pipe that it never writes to, and never closes.
        if not _is_a_programs_output(descriptor) and not data:
            _note(f"is still open and empty after {_PATIENCE:g} s; going on without it")
            return ""
        _note("is still open; waiting for its end")
        reader.join()
    return as_prompt(bytes(data))


def _is_a_programs_output(descriptor: int) -> bool:
    """Whether a process has this pipe as its standard output, as in `a | b`. Linux can tell."""
    pipe = f"pipe:[{os.fstat(descriptor).st_ino}]"
    for output in glob("/proc/[0-9]*/fd/1"):
        with suppress(OSError):
            if os.readlink(output) == pipe:
                return True
    return False


def _note(state: str) -> None:
    advice = "A PROMPT of - always waits, and </dev/null never does."
    print(f"note: Standard input {state}. {advice}", file=sys.stderr, flush=True)


def as_prompt(data: bytes) -> str:
    """What was read from standard input, as text whose lines end in LF."""
    if len(data) > LIMIT:
        raise ConfigError(f"Standard input has more than {LIMIT >> 20} MiB.")
    try:
        return decode_exactly(data)
    except ValueError as error:
        raise ConfigError(f"Standard input cannot be read: {error}.") from error

"""Standard input as a prompt, or as a part of one."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from threading import Event, Thread

from lite_agent.core import ConfigError
from lite_agent.strategies.text import decode, decode_exactly

LIMIT = 16 << 20
_PATIENCE = 3.0  # seconds


def whole_input() -> str:
    """All of standard input, however long it takes."""
    return as_prompt(sys.stdin.buffer.read(LIMIT + 1) if sys.stdin else b"")


def ready_input() -> str:
    """What is piped in within a few seconds. A parent may hand down a pipe that it never closes."""
    try:
        if sys.stdin is None or sys.stdin.isatty():
            return ""
        descriptor = sys.stdin.fileno()
    except (OSError, ValueError):
        return ""
    data, given_up = bytearray(), Event()

    def read() -> None:
        with suppress(OSError):  # `nohup` leaves it open for writing only
            while len(data) <= LIMIT and not given_up.is_set():
                if not (chunk := os.read(descriptor, 1 << 16)):
                    return
                data.extend(chunk)

    reader = Thread(target=read, daemon=True)
    reader.start()
    reader.join(_PATIENCE)
    whole = not reader.is_alive()
    given_up.set()
    taken = bytes(data)
    if not whole:
        print(
            f"note: Standard input is still open after {_PATIENCE:g} s; going on with the "
            f"{len(taken):,} bytes so far. A PROMPT of - waits for it, and </dev/null skips it.",
            file=sys.stderr,
        )
    return as_prompt(taken, whole=whole)


def as_prompt(data: bytes, *, whole: bool = True) -> str:
    """What was read from standard input, as text whose lines end in LF."""
    if len(data) > LIMIT:
        raise ConfigError(f"Standard input has more than {LIMIT >> 20} MiB.")
    if not whole:  # it may end within a letter
        return decode(data, "utf-8").removesuffix("\ufffd").replace("\r\n", "\n")
    try:
        return decode_exactly(data)
    except ValueError as error:
        raise ConfigError(f"Standard input cannot be read: {error}.") from error

"""Cuts bytes into server-sent events, however the reads fall."""

from __future__ import annotations

from lite_agent.core import ProviderError

MAX_EVENT_BYTES = 128 * 2**20


def too_long(what: str) -> ProviderError:
    """The error for a reply that would fill the memory."""
    return ProviderError(f"The server sent {what}.", "cut_stream", retryable=False)


class EventSplitter:
    """Gives the name and the data of each event. Only CR and LF end a line."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._after_cr = False
        self._name = b""
        self._data: list[bytes] = []
        self._held = 0

    def feed(self, chunk: bytes) -> list[tuple[bytes, bytes]]:
        """Take more bytes, and return the events that they complete."""
        if not chunk:
            return []
        self._held += len(chunk)
        lines = chunk.splitlines()
        if self._after_cr and chunk.startswith(b"\n"):
            del lines[0]
        self._after_cr = chunk.endswith(b"\r")
        unfinished = b"" if chunk.endswith((b"\n", b"\r")) else lines.pop()
        if self._line and lines:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += unfinished

        events = self._events(lines)
        if not self._data:
            self._held = len(self._line)
        elif events:
            self._held = 0
        if self._held > MAX_EVENT_BYTES:
            raise too_long(f"an event of over {MAX_EVENT_BYTES >> 20} MiB")
        return events

    def _events(self, lines: list[bytes]) -> list[tuple[bytes, bytes]]:
        events = []
        name, data = self._name, self._data
        for line in lines:
            if not line:
                if data:
                    events.append((name, b"\n".join(data)))
                    data.clear()
                name = b""
            elif line.startswith(b"data: "):
                data.append(line[6:])
            elif line.startswith(b"event: "):
                name = line[7:]
            else:
                field, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
                if field == b"data":
                    data.append(value.removeprefix(b" "))
                elif field == b"event":
                    name = value.strip()
                elif field == b"error":  # how llama.cpp has framed errors
                    events.append((field, value))
        self._name = name
        return events

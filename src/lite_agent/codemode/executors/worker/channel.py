"""The line to the host: lines of JSON, on copies of stdin and stdout.

Descriptors 0, 1 and 2 are then pointed elsewhere, so nothing that the model's code or its children
print can pass for a message.
"""

import contextlib
import os
import select
import threading
from codecs import getincrementaldecoder
from json import dumps, loads
from typing import Any


class Channel:
    """The line to the host. Output goes as messages of its own, before the next step's."""

    def __init__(self) -> None:
        self._incoming, self._outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        self._printed, far_end = os.pipe()
        os.set_blocking(self._printed, False)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(far_end, 1)
        os.dup2(far_end, 2)
        self._decoder = getincrementaldecoder("utf-8")(errors="replace")
        self._lock = threading.Lock()
        self.last_printed = ""
        threading.Thread(target=self._pump, daemon=True).start()

    def receive(self) -> Any:
        """The next message. If the host has gone, so does this process."""
        if not (line := self._incoming.readline()):
            os._exit(0)
        return loads(line)

    def send(self, **message: object) -> None:
        """Send what has been printed, and then this."""
        with self._lock:
            self._forward()
            self._put(message)

    def remark(self, text: str, value: str | None) -> None:
        """End the output with lines of our own. Any output hides the `value`, so that comes too."""
        with self._lock:
            self._forward()
            if self.last_printed:
                lead = "" if self.last_printed.endswith("\n") else "\n"
            else:
                lead = "" if value is None else f"{value}\n"
            self._put({"output": f"{lead}{text}\n"})

    def _pump(self) -> None:
        while select.select([self._printed], [], []):
            with self._lock, contextlib.suppress(MemoryError):
                self._forward()

    def _forward(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self.last_printed = self._decoder.decode(os.read(self._printed, 2**16))
            self._put({"output": self.last_printed})

    def _put(self, message: object) -> None:
        self._outgoing.write(dumps(message).encode() + b"\n")
        self._outgoing.flush()

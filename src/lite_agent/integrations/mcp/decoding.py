"""A stdio server's output as text in which no escape is half of a surrogate pair.

JavaScript writes such an escape when it cuts a string inside an emoji. The library discards the
whole reply then, and the name of an encoding is the only way that it offers to see a line first.
"""

from __future__ import annotations

import codecs
import re
from functools import cache
from typing import Any

_NAME = "lite_agent_mcp"
# An escaped backslash and a whole pair are matched so that they are skipped.
_ESCAPE = re.compile(r"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)


class _LineDecoder(codecs.IncrementalDecoder):
    def __init__(self, errors: str = "strict") -> None:
        super().__init__(errors)
        self._pending = bytearray()

    def decode(self, input: Any, final: bool = False) -> str:
        whole, newline, rest = bytes(input).rpartition(b"\n")
        if not newline:
            self._pending += rest
            return ""
        lines, self._pending = self._pending + whole + newline, bytearray(rest)
        return _ESCAPE.sub(
            lambda it: "\ufffd" if it[1] else it[0], lines.decode(errors=self.errors)
        )


@cache
def stdio_encoding() -> str:
    """The name of UTF-8 with this repair, which is registered on first use."""
    utf8 = codecs.lookup("utf-8")
    codec = codecs.CodecInfo(utf8.encode, utf8.decode, incrementaldecoder=_LineDecoder, name=_NAME)
    codecs.register({_NAME: codec}.get)
    return _NAME

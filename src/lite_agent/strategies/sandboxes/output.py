"""Keeping the two ends of endless text."""

from __future__ import annotations


class OutputBuffer:
    """The first and the last characters of a text, `limit` in all."""

    def __init__(self, limit: int) -> None:
        self._head_size = limit // 2
        self._tail_size = limit - self._head_size
        self.clear()

    def clear(self) -> None:
        """Forget all."""
        self._head = ""
        self._tail: list[str] = []
        self._held = 0
        self._total = 0

    @property
    def omitted(self) -> int:
        """How many characters between the two ends were dropped."""
        return max(0, self._total - self._head_size - self._tail_size)

    def write(self, text: str) -> None:
        """Add to the end."""
        self._total += len(text)
        room = self._head_size - len(self._head)
        self._head += text[:room]
        self._tail.append(text[room:])
        self._held += len(self._tail[-1])
        if self._held > 2 * self._tail_size:  # not at each write, which would copy the tail
            self._tail, self._held = [self._last()], self._tail_size

    def text(self) -> str:
        """Both ends, with a line between them if something was dropped."""
        gap = f"\n[... {self.omitted:,} characters omitted ...]\n" if self.omitted else ""
        return self._head + gap + self._last()

    def _last(self) -> str:
        return "".join(self._tail)[-self._tail_size :]

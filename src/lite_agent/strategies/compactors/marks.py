"""How compaction knows its own words in a history: by data on the part, which no text can forge.

A mark is stored with its message, and no provider sends it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from lite_agent.core import Message, Text, UserMessage

Kind: TypeAlias = Literal["summary", "gap", "pins", "spilled", "blanked"]


def marked(kind: Kind, text: str, **data: object) -> Text:
    """A text with a mark."""
    return Text(text, {"lite_agent": kind, "v": 1, **data})


def mark_of(part: object, kind: Kind) -> Mapping[str, Any] | None:
    """The data of a part's mark, if it has one of this kind."""
    vendor = part.vendor if isinstance(part, Text) else None
    return vendor if vendor and vendor.get("lite_agent") == kind else None


def note(kind: Kind, text: str, **data: object) -> UserMessage:
    """A message of the agent's own, with a mark."""
    return UserMessage((marked(kind, text, **data),), synthetic=True)


def is_note(message: Message, *kinds: Kind) -> bool:
    """Whether a message is a note of one of these kinds."""
    if not isinstance(message, UserMessage) or not message.parts:
        return False
    return any(mark_of(message.parts[0], kind) for kind in kinds)

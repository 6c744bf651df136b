"""One file's history, as a Loro document. There is no I/O here.

The map `heads` says what the file is: `{"text": name}` of a Loro text, `{"data": bytes}`, or `{}`
if it was deleted. A change removes the heads that it saw and adds its own, so changes that were
made apart leave a head each and none overwrites another. Heads that name one text are merged by
Loro. What the folder shows is a function of the document alone, so all orders of merging agree.

A change's peer id is a digest of what it does and of the history before it. The same change made
in two places is therefore one change: folders that began as copies have a common ancestor without
ever having met.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from loro import ID, ExportMode, Frontiers, LoroDoc

from lite_agent.integrations.loro.documents import entries
from lite_agent.integrations.loro.report import Conflict
from lite_agent.integrations.loro.text import Hunk, Text, hunks

_SEPARATE_HUNKS = 32  # each costs a copy of the document


@dataclass(frozen=True, slots=True)
class Content:
    """What a file holds."""

    data: bytes
    executable: bool = False

    @property
    def digest(self) -> str:
        """Equal for equal contents."""
        return hashlib.sha256(self.data).hexdigest() + ("x" if self.executable else "")


def versions(doc: LoroDoc) -> list[Content]:
    """What the file holds: nothing if it is deleted, and several if they could not be merged."""
    return [content for content, _ in _versions(doc)]


def record(doc: LoroDoc, content: Content | None) -> None:
    """Make this the file's one version. None deletes it."""
    text = Text.of(content.data) if content else None
    name = next((name for _, name in _versions(doc) if name), None)
    if text and name:
        _edit(doc, name, hunks(doc.get_text(name).to_string(), text.lines))
    doc.peer_id = peer = _peer(doc, content and content.digest)
    head: dict[str, str | bytes] = {}
    if text:
        if not name:
            name = f"text-{peer}"
            doc.get_text(name).insert(0, text.lines)
        _set(doc, f"{name}-encoding", text.encoding, "utf-8")
        _set(doc, f"{name}-crlf", text.crlf, False)
        head = {"text": name}
    elif content:
        head = {"data": content.data}
    if content:
        _set(doc, "executable", content.executable, False)
    heads = doc.get_map("heads")
    for key in sorted(heads.keys()):
        heads.delete(key)
    heads.insert(str(peer), head)  # type: ignore[arg-type]
    doc.commit()


def conflicts(doc: LoroDoc, path: str) -> Iterator[Conflict]:
    """Where changes that were made apart ran into each other, within a version."""
    heads = entries(doc, "heads")
    if {} in heads.values() and any(heads.values()):
        yield Conflict("deleted", path, f"{path} was both deleted and changed. It is kept.")
    lines: set[int] = set()
    for (one, head), (other, other_head) in combinations(heads.items(), 2):
        if "text" in head and head == other_head:
            lines.update(_collisions(doc, head["text"], int(one), int(other)))
    if lines:
        shown = ", ".join(map(str, sorted(lines)[:10])) + (", ..." if len(lines) > 10 else "")
        message = f"{path} was changed in two ways near line {shown}. The lines of both are kept."
        yield Conflict("lines", path, message)


def check(doc: LoroDoc) -> None:
    """Raise `ValueError` unless this is a file's history."""
    heads, peers = entries(doc, "heads"), set(map(str, doc.oplog_vv.to_spans().inner()))
    for key, head in heads.items():
        match head:
            case {"text": str(name)} if name.removeprefix("text-") in peers and key in peers:
                continue
            case {"data": bytes()} if len(head) == 1:
                continue
        if head != {}:
            raise ValueError("it has a version of an unknown kind")
    if not heads:
        raise ValueError("it is no file's history")
    versions(doc)


def _versions(doc: LoroDoc) -> list[tuple[Content, str | None]]:
    """Each different content, with the name of its text. The order is the same everywhere."""
    form = entries(doc, "form")
    found: dict[bytes, str | None] = {}
    for head in sorted(entries(doc, "heads").values(), key=lambda it: it.get("text", "")):
        if name := head.get("text"):
            encoding, crlf = form.get(f"{name}-encoding", "utf-8"), form.get(f"{name}-crlf", False)
            text = Text(doc.get_text(name).to_string(), str(encoding), bool(crlf))
            found.setdefault(text.encode(), name)
        elif head:
            found.setdefault(head["data"], None)
    order = sorted(found, key=lambda data: (found[data] is None, data))
    return [(Content(data, bool(form.get("executable"))), found[data]) for data in order]


def _peer(doc: LoroDoc, *change: object) -> int:
    past = sorted(doc.oplog_vv.to_spans().inner().items())
    return int.from_bytes(hashlib.sha256(ascii((past, change)).encode()).digest()[:8]) >> 1


def _set(doc: LoroDoc, key: str, value: str | bool, default: str | bool) -> None:
    """The last writer wins here, so only a real change may write."""
    if entries(doc, "form").get(key, default) != value:
        doc.get_map("form").insert(key, value)


def _edit(doc: LoroDoc, name: str, changes: list[Hunk]) -> None:
    """Each hunk is a change of its own, so that a line which two agents both add is added once."""
    groups = [[it] for it in changes] if len(changes) <= _SEPARATE_HUNKS else [changes]
    updates = []
    for group in groups:
        branch = doc.fork()
        branch.peer_id = _peer(doc, name, *map(tuple, group))
        text = branch.get_text(name)
        for hunk in reversed(group):
            text.splice(hunk.inside, hunk.end - hunk.inside, hunk.lines)
            text.delete(hunk.start, hunk.inside - hunk.start)
        branch.commit()
        updates.append(branch.export(ExportMode.Updates(doc.oplog_vv)))
    doc.import_batch(updates)


def _collisions(doc: LoroDoc, name: str, *peers: int) -> Iterator[int]:
    """The numbers of the lines, in the merged text, near which two peers' changes collide."""
    spans = doc.oplog_vv.to_spans().inner()
    tips = [Frontiers.from_id(ID(peer, spans[peer][1] - 1)) for peer in peers]
    one, other = (doc.fork_at(tip) for tip in tips)
    ancestor = doc.fork_at(doc.vv_to_frontiers(one.oplog_vv.intersection(other.oplog_vv)))
    base = ancestor.get_text(name).to_string()
    ours, theirs = (hunks(base, it.get_text(name).to_string()) for it in (one, other))
    colliding = [a for a in ours for b in theirs if a.collides(b)]
    for hunk in colliding:
        earlier = {it for it in (*ours, *theirs) if it.end <= hunk.start and it.start < hunk.start}
        added = sum(it.lines.count("\n") - base.count("\n", it.start, it.end) for it in earlier)
        yield max(base.count("\n", 0, hunk.start) + added, 0) + 1

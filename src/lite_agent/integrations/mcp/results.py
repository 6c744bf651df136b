"""A server's result as the content of a message. No link in it is followed."""

from __future__ import annotations

import json
from base64 import b64decode
from typing import Any

from mcp import types

from lite_agent.core import Content, Document, Image, Text, ToolCall, ToolResult

_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def converted(call: ToolCall, result: types.CallToolResult, *, for_code: bool) -> ToolResult:
    """A model gets all that was said, once. A program gets the structured content, if any."""
    parts = [part for part in map(_part, result.content) if part != Text("")]
    texts = [part.text for part in parts if isinstance(part, Text)]
    data, is_json = result.structured_content, False
    if data is not None:
        written = Text(json.dumps(data, ensure_ascii=False))
        if not texts or _says(texts, data) or (for_code and not result.is_error):
            parts, is_json = [written, *(it for it in parts if not isinstance(it, Text))], True
        elif not isinstance(data, dict):
            parts.append(written)
        elif unsaid := {k: it for k, it in data.items() if not (it in texts or _says(texts, it))}:
            parts.append(Text(json.dumps(unsaid, ensure_ascii=False)))
    if result.is_error and not parts:
        parts = [Text("The tool failed, and gave no reason.")]
    return ToolResult(call.id, call.name, tuple(parts), bool(result.is_error), is_json)


def _says(texts: list[str], data: Any) -> bool:
    """Whether the text only repeats the data, as the protocol asks it to."""
    if texts in (data, [data]):
        return True
    try:
        return [json.loads(it) for it in texts] in (data, [data])
    except (ValueError, RecursionError):
        return False


def _part(block: types.ContentBlock) -> Content:
    match block:
        case types.TextContent():
            return Text(block.text)
        case types.ImageContent() | types.AudioContent():
            return _binary(block.data, block.mime_type, None)
        case types.ResourceLink():
            about = f" {block.description}" if block.description else ""
            return Text(f"[A link to {block.name}: {block.uri}]{about}")
        case types.EmbeddedResource(resource=types.TextResourceContents() as it):
            return Text(f"[{it.uri}]\n{it.text}")
    resource = block.resource
    assert isinstance(resource, types.BlobResourceContents)
    return _binary(resource.blob, resource.mime_type, resource.uri)


def _binary(encoded: str, mime_type: str | None, uri: str | None) -> Content:
    kind = (mime_type or "application/octet-stream").partition(";")[0].strip().lower()
    kind = "image/jpeg" if kind == "image/jpg" else kind
    what = f"{kind} at {uri}" if uri else kind
    try:
        data = b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        return Text(f"[Left out: {what}, which is not valid base64.]")
    if data and kind in _PICTURES:
        return Image.from_bytes(data, kind)
    if data and kind == "application/pdf":
        return Document.from_bytes(data, kind, uri.rpartition("/")[2] if uri else None)
    if kind.startswith("text/") or kind.endswith(("json", "xml")):
        return Text(f"[{uri or kind}]\n{data.decode('utf-8-sig', 'replace')}")
    return Text(f"[Left out: {len(data):,} bytes of {what}.]")

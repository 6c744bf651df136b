"""A server's result as the content of a message. No link in it is followed."""

from __future__ import annotations

import json
import re
from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from email.message import Message
from typing import Any

from lite_agent.core import Content, Document, Image, Text, ToolCall, ToolError, ToolResult
from lite_agent.sdk.files.encoding import HEAD, image_type
from lite_agent.strategies.text import decode

_FIELDS = ("content", "structuredContent", "isError", "resultType", "_meta")


def converted(
    call: ToolCall, result: Mapping[str, Any], report: Callable[[str], None], *, for_code: bool
) -> ToolResult:
    """A model gets all that was said, once. A program gets the structured content, if any.

    `report` hears of each block that breaks the protocol or is left out.
    """
    blocks = result.get("content") or []
    if not isinstance(blocks, list):
        raise ToolError(
            "The MCP server's result has no list of content, so the outcome is unknown. "
            f"It sent: {_written(result).text}"
        )
    parts = content_of(blocks, report)
    texts = [part.text for part in parts if isinstance(part, Text)]
    data, is_json = result.get("structuredContent"), False
    is_error = result.get("isError") in (True, "true")
    if data is None and not parts:  # such as `toolResult`, from the protocol's first drafts
        data = {key: it for key, it in result.items() if key not in _FIELDS} or None
    if data is not None:
        if not texts or _says(texts, data) or (for_code and not is_error):
            media = [it for it in parts if not isinstance(it, Text)]
            parts, is_json = [_written(data), *media], True
        elif not isinstance(data, dict):
            parts.append(_written(data))
        elif unsaid := {k: it for k, it in data.items() if not _repeats(texts, k, it)}:
            parts.append(_written(unsaid))
    if is_error and not parts:
        parts = [Text("The tool failed, and gave no reason.")]
    return ToolResult(call.id, call.name, tuple(parts), is_error, is_json)


def content_of(blocks: list[Any], report: Callable[[str], None]) -> list[Content]:
    """The blocks of a result, a resource or a prompt, as a model can take them."""
    parts: list[Content] = []
    for number, block in enumerate(blocks, 1):
        faults: list[str] = []
        parts += [it for it in _parts(block, faults) if it != Text("")]
        for fault in faults:
            report(f"Block {number} {fault}.")
    return parts


def _written(data: object) -> Text:
    return Text(json.dumps(data, ensure_ascii=False))


def _repeats(texts: list[str], key: str, value: Any) -> bool:
    """A number means little without its key, unless that is the wrapper which libraries add."""
    if isinstance(value, int | float) and key != "result":
        return False
    return value in texts or _says(texts, value)


def _says(texts: list[str], data: Any) -> bool:
    """Whether the text only repeats the data, as the protocol asks it to."""
    if texts in (data, [data]):
        return True
    try:
        return [json.loads(it) for it in texts] in (data, [data])
    except (ValueError, RecursionError):
        return False


def _parts(block: Any, faults: list[str]) -> Iterator[Content]:
    match block:
        case {"type": "text", "text": str(text)}:
            yield Text(text)
        case {"type": "resource_link", "uri": str(uri)}:
            details = [block.get(it) for it in ("title", "description", "mimeType")]
            link = f"[A link to {block.get('name') or 'a resource'}: {uri}]"
            yield Text(" ".join(str(it) for it in (link, *details) if it))
        case {"type": "resource", "resource": {"text": str()} | {"blob": str()} as resource}:
            yield from _resource(resource, faults)
        case {"type": "image" | "audio", "data": str(encoded)}:
            yield _binary(encoded, block.get("mimeType") or f"{block['type']}/*", None, faults)
        # The next has the shape of Anthropic's API, which some servers return as it is.
        case {"type": "image", "source": {"data": str(encoded)}}:
            yield _binary(encoded, "image/*", None, faults)
        case {"data": str(encoded), "mimeType": str(label)}:
            faults.append(f"has the unknown type {block.get('type')!r}")
            yield _binary(encoded, label, None, faults)
        case _:
            faults.append("has no form that the protocol knows, and is passed on as text")
            yield Text(block) if isinstance(block, str) else _written(block)


def _resource(resource: Mapping[str, Any], faults: list[str]) -> Iterator[Content]:
    uri, text, blob = str(resource.get("uri") or ""), resource.get("text"), resource.get("blob")
    if not uri:
        faults.append("is a resource with no uri")
    if isinstance(text, str) and (text or not blob):
        yield Text(f"[{uri}]\n{text}" if uri else text)
    if isinstance(blob, str) and (blob or text is None):
        yield _binary(blob, resource.get("mimeType") or "application/octet-stream", uri, faults)


def _binary(encoded: str, label: object, uri: str | None, faults: list[str]) -> Content:
    """The bytes say what they are. Vendors refuse a request in which a label is wrong."""
    kind = str(label).partition(";")[0].strip().lower()
    what = f"{kind} at {uri}" if uri else kind
    if re.match("https?://", encoded):
        faults.append("has a URL in place of its bytes")
        return Text(f"[A link to {kind}: {encoded}]")
    try:
        data = _decoded(encoded)
    except ValueError:
        faults.append("is left out, as it is not valid base64")
        return Text(f"[Left out: {what}, which is not valid base64.]")
    if media_type := image_type(data[:HEAD]):
        return Image.from_bytes(data, media_type)
    if data.startswith(b"%PDF-") or (kind == "application/pdf" and b"%PDF-" in data[:HEAD]):
        return Document.from_bytes(data, "application/pdf", uri.rpartition("/")[2] if uri else None)
    if kind.endswith("xml") or not kind.startswith(("image/", "audio/", "video/")):
        header = Message()
        header["content-type"] = str(label)
        with suppress(ValueError, LookupError):
            text = decode(data, header.get_content_charset("utf-8"), "strict")
            if "\0" not in text:
                return Text(f"[{uri or kind}]\n{text}")
    faults.append(f"is left out: its bytes, labelled {kind}, are no image, PDF or text for a model")
    return Text(f"[Left out: {len(data):,} bytes of {what}.]")


def _decoded(encoded: str) -> bytes:
    """Base64 as servers send it: also wrapped, unpadded, URL-safe or inside a `data:` URL."""
    digits = "".join(encoded.rpartition(";base64,")[2].split()).rstrip("=")
    standard = digits.replace("-", "+").replace("_", "/")
    return b64decode(standard + "=" * (-len(digits) % 4), validate=True)

"""Gemini's replies and errors."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from typing import Any

from lite_agent.core import (
    AssistantMessage,
    AssistantPart,
    DeltaSink,
    ErrorKind,
    FinishReason,
    ModelResponse,
    ProviderError,
    Reasoning,
    ReasoningDelta,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    Usage,
    VendorBlock,
)

_FINISHED: dict[str, FinishReason] = {"STOP": "stop", "MAX_TOKENS": "max_tokens"}
_FILTERED = re.compile(r"SAFETY|RECITATION|BLOCK|PROHIBITED|SPII|LANGUAGE|ESCALATION")


class Reply:
    """Builds one response from server-sent events. It is whole once a finish reason has come."""

    def __init__(self, sink: DeltaSink, origin: str) -> None:
        self._sink = sink
        self._origin = origin
        self._line = b""
        self._other = b""  # what is no event: an error can break into the stream as bare JSON
        self._parts: list[AssistantPart] = []
        self._calls = 0
        self._usage: dict[str, int] = {}
        self._reason: str | None = None

    def feed(self, chunk: bytes) -> None:
        *lines, self._line = (self._line + chunk).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                self._event(line[5:])
            elif not line.startswith(b":"):
                self._other += line.strip()

    def finish(self) -> ModelResponse:
        self.feed(b"\n")
        if self._other.startswith(b"{"):
            self._event(self._other)
        if self._reason is None:
            start = self._other[:200].decode(errors="replace")
            raise ProviderError(f"The reply stopped before its end. {start}".strip(), "cut_stream")
        finish = "refusal" if _FILTERED.search(self._reason) else _FINISHED.get(self._reason)
        if finish is None:  # such as MALFORMED_FUNCTION_CALL, where another try may do better
            raise ProviderError(f"Gemini gave the reply up: {self._reason}.", retryable=True)
        thoughts = self._usage.get("thoughtsTokenCount", 0)
        usage = Usage(
            input_tokens=self._usage.get("promptTokenCount", 0),
            output_tokens=self._usage.get("candidatesTokenCount", 0) + thoughts,
            cached_tokens=self._usage.get("cachedContentTokenCount", 0),
            reasoning_tokens=thoughts,
        )
        message = AssistantMessage(tuple(self._parts), self._origin)
        return ModelResponse(message, finish, usage, self._reason)

    def _event(self, data: bytes) -> None:
        try:
            event = dict(json.loads(data))
        except (ValueError, TypeError) as error:
            raise ProviderError(f"An event is cut or garbled: {error}", "cut_stream") from error
        if "error" in event:
            raise failure(data, None)
        self._usage = event.get("usageMetadata") or self._usage
        if blocked := event.get("promptFeedback", {}).get("blockReason"):
            self._reason = f"BLOCKED_{blocked}"
        for candidate in event.get("candidates", [])[:1]:
            for part in candidate.get("content", {}).get("parts", ()):
                self._part(part)
            self._reason = candidate.get("finishReason") or self._reason

    def _part(self, part: dict[str, Any]) -> None:
        """A signature stays on the part that it came with, and nothing is joined to that part."""
        signature = part.get("thoughtSignature")
        vendor = {"thoughtSignature": signature} if signature else None
        if call := part.get("functionCall"):
            name, arguments = call.get("name", ""), json.dumps(call.get("args") or {})
            self._sink(ToolCallDelta(self._calls, name, arguments))
            self._calls += 1
            self._parts.append(ToolCall.parse(call.get("id", ""), name, arguments, vendor))
        elif "text" not in part:
            self._parts.append(VendorBlock(part))
        elif (text := part["text"]) or vendor:
            new = Reasoning(text, vendor) if part.get("thought") else Text(text, vendor)
            if text:
                self._sink(TextDelta(text) if isinstance(new, Text) else ReasoningDelta(text))
            last = self._parts[-1] if self._parts else None
            joins = isinstance(last, Text | Reasoning) and last.type == new.type
            if joins and not (vendor or last.vendor):
                self._parts[-1] = replace(last, text=last.text + text)
            else:
                self._parts.append(new)


def failure(body: bytes, status: int | None) -> ProviderError:
    """Judge an error's body. One that comes inside a stream has only its own `code`."""
    text = body.decode(errors="replace")
    try:
        error = json.loads(text)["error"]
        message, status = str(error["message"]), status or int(error["code"])
    except (ValueError, LookupError, TypeError):
        message = text[:300]
    kind: ErrorKind = "bad_request"
    if status in (401, 403) or "API_KEY_INVALID" in text:
        kind = "auth"
    elif status == 429:  # every limit is called a quota; its id tells how long it lasts
        kind = "quota" if "PerDay" in text else "rate_limit"
    elif "exceeds the maximum number of tokens" in message:
        kind = "context_overflow"
    elif status is None or status >= 500:
        kind = "overloaded"
    delay = re.search(r'"retryDelay":\s*"(\d+(\.\d+)?)s"', text)
    wait = float(delay[1]) if delay else None
    return ProviderError(f"{message} (status {status})", kind, status=status, retry_after=wait)

"""What the conformance suite needs: a factory, and a function that answers as Gemini would."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from lite_agent.core import ModelResponse, ProviderError, Reasoning, Text, ToolCall
from lite_agent.testing import RawReply, ReceivedRequest
from lite_agent_gemini.provider import GeminiProvider

SIGNATURE = "c2lnbmVkIGJ5IHRoZSBzdGFuZC1pbg=="

_REASONS = {"stop": "STOP", "max_tokens": "MAX_TOKENS", "refusal": "SAFETY", "pause": "STOP"}
_ERRORS: dict[str, tuple[int, str, dict[str, Any]]] = {
    "auth": (400, "INVALID_ARGUMENT", {"reason": "API_KEY_INVALID"}),
    "rate_limit": (429, "RESOURCE_EXHAUSTED", {"violations": [{"quotaId": "RequestsPerMinute"}]}),
    "quota": (429, "RESOURCE_EXHAUSTED", {"violations": [{"quotaId": "RequestsPerDay"}]}),
    "overloaded": (503, "UNAVAILABLE", {}),
    "context_overflow": (400, "INVALID_ARGUMENT", {}),
    "bad_request": (400, "INVALID_ARGUMENT", {}),
}
_OVERFLOW = "The input token count (9000) exceeds the maximum number of tokens allowed (8192)."


def factory(base_url: str) -> GeminiProvider:
    return GeminiProvider("gemini-test", base_url=base_url, api_key="test-key")


def render(
    reply: ModelResponse | ProviderError, request: ReceivedRequest
) -> list[bytes] | RawReply | None:
    _check(request)
    if isinstance(reply, ProviderError):
        return _error(reply)
    parts: list[dict[str, Any]] = []
    for part in reply.message.parts:
        if isinstance(part, ToolCall):
            if part.malformed is not None:
                return None  # Gemini parses the arguments itself
            call = {"id": part.id, "name": part.name, "args": part.arguments}
            signed = {"thoughtSignature": SIGNATURE} if part is reply.message.calls[0] else {}
            parts.append({"functionCall": call, **signed})
        elif isinstance(part, Text | Reasoning):
            thought = {"thought": True} if isinstance(part, Reasoning) else {}
            parts += [{"text": word, **thought} for word in re.findall(r"\S+\s*|\s+", part.text)]
    last = {"text": ""} if reply.message.calls else {"text": "", "thoughtSignature": SIGNATURE}
    end = {"content": {"parts": [last]}, "finishReason": _REASONS[reply.finish_reason]}
    usage = {
        "promptTokenCount": reply.usage.input_tokens,
        "cachedContentTokenCount": reply.usage.cached_tokens,
        "candidatesTokenCount": reply.usage.output_tokens - reply.usage.reasoning_tokens,
        "thoughtsTokenCount": reply.usage.reasoning_tokens,
    }
    events = [{"candidates": [{"content": {"role": "model", "parts": [it]}}]} for it in parts]
    return [*map(_frame, events), _frame({"candidates": [end], "usageMetadata": usage})]


def _error(error: ProviderError) -> list[bytes] | RawReply:
    usual, name, detail = _ERRORS[error.kind]
    status = usual if error.status in (None, 200) else error.status
    details = [detail, {"retryDelay": f"{error.retry_after:g}s"} if error.retry_after else {}]
    message = _OVERFLOW if error.kind == "context_overflow" else str(error)
    body = {"error": {"code": status, "message": message, "status": name, "details": details}}
    return [_frame(body)] if error.status == 200 else RawReply(json.dumps(body).encode(), status)


def _frame(event: Mapping[str, Any]) -> bytes:
    return f"data: {json.dumps(event, ensure_ascii=False)}\r\n\r\n".encode()


def _check(request: ReceivedRequest) -> None:
    """Refuse what Gemini refuses."""
    if not request.path.endswith(":streamGenerateContent?alt=sse"):
        raise ProviderError(f"There is no method {request.path}.")
    awaited: list[str] = []
    for content in request.body["contents"]:
        parts = content["parts"]
        calls = [part for part in parts if "functionCall" in part]
        results = [part["functionResponse"]["name"] for part in parts if "functionResponse" in part]
        signatures = {part["thoughtSignature"] for part in parts if "thoughtSignature" in part}
        if not parts:
            raise ProviderError("contents.parts must not be empty.")
        if results != awaited:
            raise ProviderError("Each function call needs a function response in the next turn.")
        if calls and "thoughtSignature" not in calls[0]:
            raise ProviderError("Function call is missing a thought_signature.")
        if signatures - {SIGNATURE, "skip_thought_signature_validator"}:
            raise ProviderError("Corrupted thought signature.")
        awaited = [part["functionCall"]["name"] for part in calls]

"""What the client's exceptions mean: above all, whether the function may have run. No I/O."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from convex import ConvexError, json_to_convex
from convex.http_client import ConvexExecutionError
from urllib3.exceptions import ConnectTimeoutError

from lite_agent.core import ToolError, dumps
from lite_agent.integrations.convex.values import from_convex

_FUNCTION_FAILED = 560  # the status of some deployments' errors, which the client does not know
_CONFLICT = "OptimisticConcurrencyControlFailure"  # a 503, after Convex's own retries
_LONGEST = 2000
_STACK = re.compile(r"\n\s+at .*")


class UnreachableError(ToolError):
    """No connection was made, so the call can be made again."""


def unanswered(kind: str, name: str, why: str) -> ToolError:
    """The error for a call that was sent and got no clear answer."""
    effect = "" if kind == "query" else " Its outcome is unknown: check before you call it again."
    return ToolError(f"The Convex {kind} {name} {why}.{effect}")


def explained(error: Exception, kind: str, name: str, credential: str) -> ToolError:
    """An error for the caller. It never has the client's own text, which can quote a header."""
    causes = list(_causes(error))
    if any(isinstance(it, ConnectTimeoutError) for it in causes):  # also refused, or no such host
        return UnreachableError(f"Convex could not be reached, so {name} was not called.")
    responses = (getattr(it, "response", None) for it in causes)
    response = next((it for it in responses if it is not None), None)
    status, body = (response.status_code, _body(response.text)) if response is not None else (0, {})

    if isinstance(error, ConvexError):
        how = f"failed: {_data(error.data)}"
    elif isinstance(error, ConvexExecutionError) and not str(error).startswith("Unexpected resp"):
        how = f"failed: {error}"
    elif status == _FUNCTION_FAILED and "errorMessage" in body:
        how = f"failed: {_data(body['errorData']) if 'errorData' in body else body['errorMessage']}"
    elif kind == "mutation" and body.get("code") == _CONFLICT:
        how = "failed: others kept changing the same data, so it changed nothing. Call it again."
    elif 400 <= status < 500 and status != 408:
        how = f"was refused ({status}): {body.get('message', 'no reason was given')}"
    else:
        return unanswered(kind, name, f"got no clear answer ({status or type(error).__name__})")
    how = _STACK.sub("", how.replace(credential, "[redacted]") if credential else how)
    return ToolError(f"The Convex {kind} {name} {how.strip()[:_LONGEST]}")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__context__


def _body(text: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(body := json.loads(text), dict):
            return body
    return {}


def _data(data: Any) -> str:
    """What a function threw in a `ConvexError`, which the client leaves in wire form."""
    with suppress(ValueError):
        data = from_convex(json_to_convex(data))
    return data if isinstance(data, str) else dumps(data)

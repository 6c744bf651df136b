"""Which errors Temporal retries, and how an error gets from a worker to a client."""

from __future__ import annotations

from datetime import timedelta
from typing import cast

from temporalio.exceptions import ApplicationError

from lite_agent import core
from lite_agent.core import ErrorKind, LiteAgentError, ProviderError
from lite_agent.foundation.redaction import without_secrets
from lite_agent.integrations.temporal.payloads import Failure

_MESSAGE_CHARACTERS = 2000
_PASSING = (
    core.SessionBusyError,
    core.ConflictError,
    core.StorageError,
    ConnectionError,
    TimeoutError,
)


def failure_of(error: Exception) -> Failure:
    """An error as a payload."""
    message = without_secrets(str(error))[:_MESSAGE_CHARACTERS].encode(errors="replace").decode()
    if isinstance(error, ProviderError):
        return Failure("ProviderError", message, error.kind, error.status, error.retryable)
    ours = (it for it in type(error).__mro__ if getattr(core, it.__name__, None) is it)
    name = next(ours, type(error)).__name__
    return Failure(name, message, retryable=isinstance(error, _PASSING))


def asking_for_retry(error: Exception) -> ApplicationError:
    """What an activity raises to be tried again."""
    failure = failure_of(error)
    wait = error.retry_after if isinstance(error, ProviderError) else None
    delay = timedelta(seconds=wait) if wait else None
    return ApplicationError(failure.message, failure, type=failure.type, next_retry_delay=delay)


def error_of(failure: Failure) -> LiteAgentError:
    """The error again, if it is one of lite-agent's; else a `LiteAgentError` that names it."""
    if failure.type == "ProviderError" and failure.kind:
        kind = cast(ErrorKind, failure.kind)
        return ProviderError(
            failure.message, kind, status=failure.status, retryable=failure.retryable
        )
    known = getattr(core, failure.type, None)
    if isinstance(known, type) and issubclass(known, LiteAgentError):
        return known(failure.message)
    return LiteAgentError(f"{failure.type}: {failure.message}")

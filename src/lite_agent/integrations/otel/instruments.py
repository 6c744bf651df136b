"""Spans and histograms: the one place that records, and that decides whether an error is quoted."""

from __future__ import annotations

import time

from opentelemetry import metrics, trace

from lite_agent.core import ProviderError, Usage
from lite_agent.foundation.redaction import without_secrets
from lite_agent.integrations.otel.conventions import Attributes, exportable, recordable

_SCOPE = "lite_agent"

# The bucket boundaries that the conventions advise.
_SECONDS = [0.01 * 2**power for power in range(14)]
_AGENT_SECONDS = [0.1 * 2**power for power in range(13)]
_TOKENS = [float(4**power) for power in range(14)]

# Only these attributes go on metrics: each has few values.
_DIMENSIONS = (
    "gen_ai.operation.name",
    "gen_ai.provider.name",
    "gen_ai.request.model",
    "gen_ai.agent.name",
    "gen_ai.tool.name",
    "error.type",
)


class Instruments:
    """A layer's tracer and histograms."""

    def __init__(
        self,
        tracers: trace.TracerProvider | None,
        meters: metrics.MeterProvider | None,
        *,
        content: bool,
    ) -> None:
        self.content = content
        self.tracer = trace.get_tracer(_SCOPE, tracer_provider=tracers)
        meter = metrics.get_meter(_SCOPE, meter_provider=meters)
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage",
            "{token}",
            "Tokens that a model call read or wrote.",
            explicit_bucket_boundaries_advisory=_TOKENS,
        )

        def timer(name: str, what: str, buckets: list[float] = _SECONDS) -> metrics.Histogram:
            return meter.create_histogram(
                f"gen_ai.{name}", "s", what, explicit_bucket_boundaries_advisory=buckets
            )

        self.durations = {
            "chat": timer("client.operation.duration", "How long a model call took."),
            "execute_tool": timer("execute_tool.duration", "How long a tool call took."),
            "invoke_agent": timer("invoke_agent.duration", "How long a run took.", _AGENT_SECONDS),
        }
        self.first_chunk = timer(
            "client.operation.time_to_first_chunk", "How long a model took to begin its reply."
        )

    def count(self, usage: Usage, attributes: Attributes) -> None:
        """Measure tokens."""
        dimensions = _dimensions(recordable({"gen_ai.operation.name": "chat", **attributes}))
        for kind, tokens in (("input", usage.input_tokens), ("output", usage.output_tokens)):
            self._tokens.record(tokens, dimensions | {"gen_ai.token.type": kind})


class Operation:
    """A span under the current one, and its measurements."""

    def __init__(
        self, instruments: Instruments, name: str, subject: str | None, attributes: Attributes
    ) -> None:
        self._instruments = instruments
        self._name = name
        self._attributes = recordable({"gen_ai.operation.name": name, **attributes})
        self._began = time.monotonic()
        self._stopped: tuple[float, int] | None = None
        kind = trace.SpanKind.CLIENT if name == "chat" else trace.SpanKind.INTERNAL
        self.span = instruments.tracer.start_span(
            self._title(subject), kind=kind, attributes=self._attributes
        )

    @property
    def quotes(self) -> bool:
        """Whether content is to be recorded, and so worth putting together."""
        return self._instruments.content and self.span.is_recording()

    def rename(self, subject: str) -> None:
        """Say what it is about, where that was not known at the start."""
        self.span.update_name(self._title(subject))

    def set(self, attributes: Attributes) -> None:
        """Add attributes."""
        more = recordable(attributes)
        self._attributes |= more
        self.span.set_attributes(more)

    def fail(self, kind: str, message: str) -> None:
        """Mark it as failed. The message can quote anything, so it counts as content."""
        self.set({"error.type": kind})
        self.span.set_status(trace.StatusCode.ERROR, exportable(message) if self.quotes else None)

    def raised(self, error: BaseException) -> None:
        """Mark it as failed by an exception."""
        kind = error.kind if isinstance(error, ProviderError) else type(error).__name__
        self.fail(kind, without_secrets(str(error)))

    def heard(self) -> None:
        """Measure the time to a reply's first chunk, if this is it."""
        if "gen_ai.response.time_to_first_chunk" not in self._attributes:
            seconds = time.monotonic() - self._began
            self.set({"gen_ai.response.time_to_first_chunk": seconds})
            self._instruments.first_chunk.record(seconds, _dimensions(self._attributes))

    def count(self, usage: Usage) -> None:
        """Measure tokens."""
        self._instruments.count(usage, self._attributes)

    def stop_clock(self) -> None:
        """Have it end as of now, whenever `end` is called."""
        self._stopped = time.monotonic() - self._began, time.time_ns()

    def end(self) -> None:
        """End the span, and measure its duration."""
        seconds, end_time = self._stopped or (time.monotonic() - self._began, None)
        exemplar = trace.set_span_in_context(self.span)
        self._instruments.durations[self._name].record(
            seconds, _dimensions(self._attributes), exemplar
        )
        self.span.end(end_time)

    def _title(self, subject: str | None) -> str:
        return exportable(f"{self._name} {subject}") if subject else self._name


def _dimensions(attributes: Attributes) -> Attributes:
    return {key: attributes[key] for key in _DIMENSIONS if key in attributes}

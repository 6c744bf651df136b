import logging
from importlib.util import find_spec

import pytest

from tests.components import missing


class Backend:
    """The real SDK, with what it exports kept in memory."""

    def __init__(self):
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader
        from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

        self.spans, self.begun = spans, begun = [], []

        class Keeper(SpanProcessor):
            def on_start(self, span, parent_context=None):
                begun.append(span)

            def on_end(self, span):
                spans.append(span)

        self.tracers = TracerProvider(shutdown_on_exit=False)
        self.tracers.add_span_processor(Keeper())
        self.tracer = self.tracers.get_tracer("application")
        self.reader = InMemoryMetricReader()
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)

    def layer(self, name=None, **options):
        from lite_agent.integrations.otel import Telemetry

        return Telemetry(name, tracer_provider=self.tracers, meter_provider=self.meters, **options)

    def tree(self, parent=None, depth=0):
        """The spans' names, indented, in the order in which they began."""
        lines = []
        for span in self.begun:
            if (span.parent and span.parent.span_id) == parent:
                lines += ["  " * depth + span.name, *self.tree(span.context.span_id, depth + 1)]
        return lines

    def named(self, name):
        return [it for it in self.begun if it.name == name]

    def metrics(self):
        (resource,) = self.reader.get_metrics_data().resource_metrics
        return {it.name: it for scope in resource.scope_metrics for it in scope.metrics}

    def points(self, name, **wanted):
        points = self.metrics()[f"gen_ai.{name}"].data.data_points
        wanted = {f"gen_ai.{key.replace('_', '.')}": value for key, value in wanted.items()}
        return [it for it in points if wanted.items() <= it.attributes.items()]

    def tokens(self, kind):
        return sum(it.sum for it in self.points("client.token.usage", token_type=kind))

    def everything(self):
        return "".join(it.to_json() for it in self.spans) + self.reader.get_metrics_data().to_json()


@pytest.fixture
def otel(caplog):
    if not (find_spec("opentelemetry") and find_spec("opentelemetry.sdk")):
        missing("opentelemetry-sdk is not installed")
    yield (backend := Backend())
    assert len(backend.spans) == len(backend.begun), "a span was left open"
    # Neither the SDK nor the kernel raises what goes wrong in recording.
    logged = [it for it in caplog.get_records("call") if it.levelno >= logging.WARNING]
    assert [it for it in logged if not it.msg.startswith("The tool")] == []

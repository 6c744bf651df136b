"""Trace a run with a retry, a subagent and a tool's own span, and print the trace as a tree.

It needs `opentelemetry-sdk`, and no key. In an application, an OTLP exporter takes the place of
the one in memory.
"""

import anyio
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from lite_agent import Agent, ProviderError
from lite_agent.integrations.otel import Telemetry
from lite_agent.middleware import Retry
from lite_agent.testing import FakeProvider, call

exporter, reader = InMemorySpanExporter(), InMemoryMetricReader()
tracers, meters = TracerProvider(), MeterProvider([reader])
tracers.add_span_processor(SimpleSpanProcessor(exporter))
tracer = tracers.get_tracer("shop")


def count(item: str) -> int:
    """Count an item in the warehouse."""
    with tracer.start_as_current_span("SELECT stock"):
        return 12


def print_tree(parent=None, depth=0):
    for span in sorted(exporter.get_finished_spans(), key=lambda it: it.start_time):
        if (span.parent and span.parent.span_id) == parent:
            error = span.attributes.get("error.type")
            print("  " * depth + span.name + (f" ({error})" if error else ""))
            print_tree(span.context.span_id, depth + 1)


async def main():
    stock = Agent(FakeProvider([call("count", item="tea"), "12."], model="small"), tools=[count])
    script = [ProviderError("Busy.", "overloaded"), call("stock", prompt="Tea?"), "We have 12."]
    agent = Agent(
        FakeProvider(script, model="large"),
        tools=[stock.as_tool("stock", "Knows what is in stock.")],
        middleware=[
            Retry(base_delay=0.01),
            Telemetry("shop", tracer_provider=tracers, meter_provider=meters),
        ],
    )
    with tracer.start_as_current_span("POST /chat"):
        await agent.send("Is there any tea?")

    print_tree()
    metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    (usage,) = (it.data.data_points for it in metrics if it.name == "gen_ai.client.token.usage")
    for kind in ("input", "output"):
        total = sum(it.sum for it in usage if it.attributes["gen_ai.token.type"] == kind)
        print(f"{kind} tokens: {total}")


if __name__ == "__main__":
    anyio.run(main)

import pytest

from lite_agent.strategies import OpenAIProvider
from lite_agent.strategies.providers.probe.trials import probe
from lite_agent.testing.conformance import check_conformance

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_probe_reads_llama_cpp(llama_server, anyio_backend):
    report = await probe(llama_server, timeout=600)
    assert (report.url, report.window, report.codec) == (f"{llama_server}/v1", 2048, "native")
    assert report.streaming and report.usage and report.parallel_calls, report
    assert report.output_schemas, report


def test_the_live_rules_pass_on_llama_cpp(llama_server):
    def factory(url):
        return OpenAIProvider("granite", base_url=url)

    report = check_conformance("provider", factory, live=f"{llama_server}/v1", timeout=600)
    passed = {it.rule.removeprefix("provider.") for it in report.results if it.outcome == "pass"}
    assert report, str(report)
    assert passed >= {"text", "deltas", "usage", "calls", "results", "concurrent", "cancel"}

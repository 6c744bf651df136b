from examples.research import Finding, Report, research_agent, scripted_models
from lite_agent.testing import FakeProvider, call
from tests.support import of_type, watch

OSLO = Finding("Oslo has 717710 inhabitants.", ("https://example.org/oslo",))
BERGEN = Finding("Bergen has 291940 inhabitants.", ("https://example.org/bergen",))


async def test_researchers_work_at_once_and_their_cited_findings_stream_into_a_report():
    lead, assistant = scripted_models()
    result, events = await watch(research_agent(lead, assistant), "Compare Oslo and Bergen.")

    assert result.output == Report("Two cities of Norway", [OSLO, BERGEN])
    assert [len(it.messages) for it in assistant.requests[:2]] == [
        1,
        1,
    ]  # both began before one went on
    offered = {tool.name for request in assistant.requests for tool in request.tools}
    assert offered == {"search_tools", "call_tool", "final_answer"}
    partials = [it.partial for it in of_type(events, "output_delta") if it.agent_id is None]
    assert {"title": "Two cities"} in partials


async def test_a_source_that_the_model_typed_is_no_citation():
    typed = call("final_answer", claim="Oslo is big.", sources=["https://example.org/invented"])
    lead = FakeProvider([call("research", city="Oslo"), '{"title": "None", "findings": []}'])
    assistant = FakeProvider([typed] * 3)
    await research_agent(lead, assistant).send("Oslo?")

    assert "Cite a source." in assistant.requests[1].messages[-1].text
    assert lead.requests[1].messages[-1].parts[0].is_error

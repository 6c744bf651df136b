import pytest


@pytest.fixture
async def serve():
    """Makes apps, and closes them. Two of one agent stand for two processes."""
    from lite_agent.integrations.agui import AgentApp

    apps = []

    def serve(agent, **options):
        apps.append(AgentApp(agent, **{"poll": 0.005, **options}))
        return apps[-1]

    yield serve
    for app in apps:
        await app.aclose()

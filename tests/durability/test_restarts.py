import subprocess
import sys
from pathlib import Path

import pytest

from lite_agent import Agent
from lite_agent.testing import FakeProvider, call
from tests.durability.processes import KILLED, die, in_child
from tests.support import recorder, scripted, texts

FIRST_PROCESS = """
import sys
from lite_agent import Agent, strategies
from lite_agent.testing import FakeProvider, call

billing = Agent(FakeProvider(["Billing here."]), name="billing")
store = getattr(strategies, sys.argv[1])(sys.argv[2])
agent = Agent(FakeProvider([call("transfer_to_billing")]), handoffs=[billing], checkpointer=store)
agent.send_sync("I was charged twice.", session_id="s", request_id="r1")

import anyio
anyio.run(agent.state, "s")
"""


@pytest.mark.slow
def test_a_handoff_and_a_request_id_hold_after_a_process_exits_without_closing(connect):
    command = [sys.executable, "-W", "error", "-c", FIRST_PROCESS, connect.func.__name__]
    root = Path(__file__).parents[2]
    done = subprocess.run([*command, *connect.args], cwd=root, capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")

    async def second_process():
        model = FakeProvider(["Order 42 is refunded."])
        billing = Agent(model, name="billing")
        agent = Agent(FakeProvider(), handoffs=[billing], checkpointer=connect())
        again = await agent.send("I was charged twice.", session_id="s", request_id="r1")
        assert (again.text, model.requests) == ("Billing here.", [])
        return (await agent.send("Order 42.", session_id="s", request_id="r2")).text

    assert in_child(second_process) == "Order 42 is refunded."


def test_a_prompt_delivered_again_after_a_kill_finishes_the_first_delivery(connect):
    async def deliver(*script):
        effect, effects = recorder()
        agent = scripted(*script, tools=[effect], checkpointer=connect())
        result = await agent.send("Go", session_id="s", request_id="r")
        return texts(result.messages), effects

    assert in_child(deliver, call("effect", n=1), lambda request: die()) == KILLED
    assert in_child(deliver, "Done.") == (["Go", "", "did 1", "Done."], [])

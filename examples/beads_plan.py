"""An agent plans its work in Beads. Run it in a folder where `bd init` has been run."""

import anyio

from lite_agent.integrations.beads import Beads
from lite_agent.sdk import Tasks, create_agent
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import FakeProvider, call


async def main() -> None:
    beads = Beads(".")
    fix = await beads.create("Fix the parser")
    model = FakeProvider([call("task_create", subject="Release", blocked_by=[fix.id]), "Planned."])
    # Leaving the block syncs the database.
    async with create_agent(
        model, tasks=Tasks(beads), checkpointer=MemoryCheckpointer(), shell=False
    ) as agent:
        await agent.send("Plan the release.")
        for task in await beads.read():
            print(task.status, task.subject)


if __name__ == "__main__":
    anyio.run(main)

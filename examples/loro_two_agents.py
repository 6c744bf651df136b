"""Two agents edit copies of one file and plan further work; then one takes in the other's."""

import tempfile
from pathlib import Path

import anyio

from lite_agent.integrations.loro import Replica
from lite_agent.sdk import Tasks, create_agent
from lite_agent.strategies import MemoryCheckpointer, Policy
from lite_agent.testing import FakeProvider, call


async def work(folder: Path, old: str, new: str, task: str) -> Replica:
    folder.mkdir()
    (folder / "app.py").write_text("HOST = ''\nPORT = 80\n")
    replica = Replica(folder)
    await replica.record()  # the common ancestor
    model = FakeProvider(
        [
            call("read_file", path="app.py"),
            call("edit_file", path="app.py", old_text=old, new_text=new),
            call("task_create", subject=task),
            "Done.",
        ]
    )
    async with create_agent(
        model,
        workdir=folder,
        tasks=Tasks(replica.tasks),
        permission=Policy(default="allow"),
        checkpointer=MemoryCheckpointer(),
        shell=False,
    ) as agent:
        await agent.send("Do your part.")
    return replica


async def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        ours = await work(Path(scratch, "a"), "''", "'localhost'", "Document the host")
        theirs = await work(Path(scratch, "b"), "80", "8080", "Document the port")
        report = await ours.merge(await theirs.export())  # bytes: send them any way you like
        print("changed:", report.changed, "conflicts:", report.conflicts)
        print(Path(scratch, "a/app.py").read_text(), end="")
        print([task.subject for task in await ours.tasks.read()])


if __name__ == "__main__":
    anyio.run(main)

from importlib.util import find_spec

import pytest

from tests.components import missing


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def places(tmp_path, monkeypatch):
    """Makes folders that begin as copies, each with its replica."""
    if not find_spec("loro"):
        missing("the loro extra")
    monkeypatch.setenv("LITE_AGENT_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    made = []

    async def make(count, files=(), **options):
        for _ in range(count):
            made.append(Place(tmp_path / f"place{len(made)}", dict(files), options))
            await made[-1].replica.record()
        return made[-count:]

    return make


class Place:
    def __init__(self, path, files, options):
        from lite_agent.integrations.loro import Replica

        path.mkdir()
        self.path, self.replica = path, Replica(path, **options)
        self.tasks = self.replica.tasks
        self.write(files)

    def write(self, files):
        """None deletes a file."""
        for name, data in files.items():
            if data is None:
                (self.path / name).unlink()
            else:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (self.path / name).write_bytes(data)

    @property
    def files(self):
        found = {str(it.relative_to(self.path)): it for it in self.path.rglob("*")}
        return {
            name: it.read_bytes()
            for name, it in found.items()
            if it.is_file() and not name.startswith(".lite-agent/replica/")
        }

    async def take(self, *others):
        return await self.replica.merge(*[await it.replica.export() for it in others])

    async def meet(self, other):
        """Merge both ways at once, and check that both end alike. Gives this side's report."""
        ours, theirs = await self.replica.export(), await other.replica.export()
        report, their_report = await self.replica.merge(theirs), await other.replica.merge(ours)
        assert self.files == other.files
        assert await self.tasks.read() == await other.tasks.read()
        assert report.conflicts == their_report.conflicts
        return report

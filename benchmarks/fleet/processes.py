"""The worker processes, and the CPU time of processes, from Linux's /proc."""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]


def _stat(pid: int | str) -> list[str]:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def cpu_seconds(pid: int, *, children: bool = False) -> float:
    """What a process has used so far, or 0 where there is no /proc."""
    ticks = 0
    with suppress(OSError):
        ticks += sum(map(int, _stat(pid)[11 : 15 if children else 13]))
        for other in filter(str.isdigit, os.listdir("/proc") if children else ()):
            with suppress(OSError):
                stat = _stat(other)
                ticks += sum(map(int, stat[11:13])) if int(stat[1]) == pid else 0
    return ticks / os.sysconf("SC_CLK_TCK")


def idle_seconds() -> float:
    """How long the machine's cores have been idle, added up."""
    with suppress(OSError):
        return float(Path("/proc/uptime").read_text().split()[1])
    return 0


class Worker:
    """One place in the fleet. A process that is killed there is replaced."""

    def __init__(self, *arguments: str) -> None:
        self._arguments = arguments
        self._process = None
        self._used = 0.0
        self.ready = False

    async def start(self) -> None:
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "benchmarks.fleet.worker", *self._arguments),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            cwd=ROOT,
        )
        while (line := await self._process.stdout.readline()) != b"ready\n":
            if not line:
                raise RuntimeError("A worker did not start.")
        self._used -= cpu_seconds(self._process.pid)
        self.ready = True

    async def kill(self) -> None:
        self._used, self.ready = self.cpu_seconds(), False
        if self._process and self._process.returncode is None:
            self._process.kill()
            await self._process.communicate(b"")

    def cpu_seconds(self) -> float:
        """Of all its processes, without their start-up."""
        return self._used + (cpu_seconds(self._process.pid) if self.ready else 0)

"""Running without a sandbox."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from lite_agent.core import Command
from lite_agent.strategies.sandboxes.base import BaseSandbox
from lite_agent.strategies.sandboxes.settings import SandboxSettings


class NoSandbox(BaseSandbox):
    """Confines neither files nor the network.

    Without `settings`, it leaves a command as it is. With them, their `workdir`, environment and
    limits apply. `degraded` says why this stands in for a real sandbox; the runner reports it.
    """

    def __init__(
        self, settings: SandboxSettings | None = None, *, degraded: str | None = None
    ) -> None:
        super().__init__(settings)
        self._applies = settings is not None
        self.degraded = degraded

    @property
    def permits_effects(self) -> bool:
        """Always true."""
        return True

    @asynccontextmanager
    async def confine(self, command: Command, /) -> AsyncIterator[Command]:
        """Give `command`, unconfined."""
        if self._applies:
            argv = self._launched(command.argv)
            command = Command(argv, str(self._cwd(command)), self._environment(command))
        yield command

"""Running `bd`. No shell is involved, and a value is never an argument of its own."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lite_agent.core import ConfigError, StorageError

_ENVIRONMENT = {"BD_DISABLE_METRICS": "1", "BD_JSON_ENVELOPE": "0", "NO_COLOR": "1"}


def locate(program: str | os.PathLike[str]) -> str:
    """The program's whole path, which holds in any folder."""
    if (found := shutil.which(os.path.expanduser(program))) is None:
        raise ConfigError(
            f"Beads needs its program, and {os.fspath(program)!r} was not found. Install it "
            "(https://github.com/gastownhall/beads), or give its path as program=."
        )
    return os.path.abspath(found)


@dataclass(frozen=True, slots=True)
class Program:
    """`bd`, in one project."""

    path: str
    workdir: Path
    timeout: float

    def run(
        self,
        command: str,
        ids: Sequence[str] = (),
        flags: Mapping[str, str] | None = None,
        stdin: str = "",
    ) -> bytes:
        """Run a command to its end, and give what it printed."""
        arguments = [f"--{name}={value}" for name, value in (flags or {}).items()]
        try:
            done = subprocess.run(
                [self.path, *command.split(), "--json", *arguments, "--", *ids],
                input=stdin.encode(),
                capture_output=True,
                cwd=self.workdir,
                env=os.environ | _ENVIRONMENT,
                timeout=self.timeout,
                start_new_session=True,  # so it cannot ask the terminal for a password
            )
        except subprocess.TimeoutExpired:
            raise self.failure(command, f"it was ended after {self.timeout:g} s") from None
        except OSError as error:
            raise self.failure(command, str(error)) from error
        if done.returncode:
            raise self.failure(command, _cause(done))
        return done.stdout

    def failure(self, command: str, cause: str) -> StorageError:
        """The error for a command that went wrong."""
        cause = "".join(filter(str.isprintable, " ".join(cause.split())[:1000]))
        return StorageError(f"`bd {command}` failed in {self.workdir}: {cause}")


def _cause(done: subprocess.CompletedProcess[bytes]) -> str:
    """Some errors come as JSON on either stream, and others as plain text."""
    outputs = [it.decode(errors="replace") for it in (done.stderr, done.stdout)]
    for output in outputs:
        try:
            return str(json.loads(output[output.index("{") :])["error"])
        except (ValueError, KeyError):
            continue
    return " ".join(outputs).strip() or f"its exit status was {done.returncode}"

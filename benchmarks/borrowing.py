"""A folder or a PostgreSQL server for a contestant, whose process is killed and cannot tidy up.

Another process lends it, and clears it away when the borrower has gone.
"""

import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path


def folder() -> Path:
    return Path(_borrowed("folder")[1])


def postgres_url() -> str:
    return _borrowed("server")[1]


@cache
def _borrowed(what: str) -> tuple[object, str]:
    command, pipe = [sys.executable, "-m", __name__, what], subprocess.PIPE
    lender = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True)
    assert lender.stdout
    return lender, lender.stdout.readline().strip()


def _lend(what: str) -> None:
    with ExitStack() as stack:
        if what == "server":
            from tests.postgres import Server

            print(stack.enter_context(Server()).url, flush=True)
        else:
            print(stack.enter_context(tempfile.TemporaryDirectory()), flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    _lend(sys.argv[1])

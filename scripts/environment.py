"""Makes the checkout's .venv and installs into it: `python3 scripts/environment.py [EXTRA]`.

It needs the standard library alone. A stamp in .venv is written last, so that an interrupted run
is done again, and a finished one only when pyproject.toml changes.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def script(main: Callable[[], int]) -> NoReturn:
    """Run a script's `main`, and exit as a shell expects."""
    if sys.version_info < (3, 11):  # noqa: UP036 (any python3 may start these scripts)
        sys.exit(f"lite-agent needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        say("Interrupted. It is safe to run the command again.")
        sys.exit(130)


def install(extra: str = "") -> None:
    """See that .venv holds this checkout, editable, with the extra if one is named."""
    _forget_unfinished()
    if not (PYTHON.exists() and _records("pip")):
        say(f"Making {VENV}")
        if subprocess.call([sys.executable, "-m", "venv", VENV], stdout=2) != 0:
            sys.exit(f"Python could not make {VENV}, for the reason above.")
    target = f".[{extra}]" if extra else "."
    stamp = VENV / f"lite-agent-{extra or 'base'}.installed"
    wanted = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted and _records("lite_agent"):
        return
    pins = []
    if extra == "transformers" and not _records("torch"):
        pins = _torch()
    else:
        say(f"Installing {target} in .venv: under 100 MB to download.")
    command = [str(PYTHON), "-m", "pip", "install", "--no-compile", "--editable", target, *pins]
    if subprocess.call(command, cwd=ROOT, stdout=2) != 0:
        sys.exit("pip failed, for the reason above. It is safe to run the command again.")
    stamp.write_text(wanted)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _records(package: str) -> list[Path]:
    """The folders that tell pip that a package is installed."""
    library = "Lib" if os.name == "nt" else "lib/*"
    return list(VENV.glob(f"{library}/site-packages/{package}-*.dist-info"))


def _forget_unfinished() -> None:
    """Have pip install again what it was stopped in the middle of, and would take for whole."""
    for record in _records("*"):
        if not (record / "INSTALLER").exists():  # written once the package's files are in place
            shutil.rmtree(record)


def _torch() -> list[str]:
    """Say how much will be downloaded, and ask for a CPU build of torch if pip knows of one."""
    intro = "Installing lite-agent, transformers and PyTorch in .venv"
    listing = subprocess.run(
        [PYTHON, "-m", "pip", "index", "versions", "torch"], capture_output=True, check=False
    )
    offered = re.search(rb"Available versions:.*?([\d.]+\+cpu)\b", listing.stdout)
    if offered or sys.platform != "linux":  # elsewhere, the ordinary build has no CUDA
        say(f"{intro}: about 300 MB to download, 1.3 GB on disk.")
        return [f"torch=={offered[1].decode()}"] if offered else []
    say(
        f"{intro}: about 3 GB to download and 6 GB on disk, because pip is offered only the CUDA\n"
        "build of PyTorch. For a tenth of that, press Ctrl-C, set PIP_EXTRA_INDEX_URL to PyTorch's "
        "CPU index\n(its installation page gives the address), and run this again."
    )
    return []


def main() -> int:
    install(*sys.argv[1:2])
    return 0


if __name__ == "__main__":
    script(main)

"""The interpreter that all contestants share, and the variables that they get."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv-benchmarks"

_PASSED_ON = ("PATH", "HOME", "LANG", "TMPDIR", "TEMP", "SYSTEMROOT", "LD_LIBRARY_PATH")


def with_peers(venv: Path = VENV) -> str:
    """A Python that has the peers. If they cannot be installed, this one, which skips them."""
    python = venv / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    peers = (ROOT / "benchmarks/requirements.txt").read_text("utf-8").splitlines()
    own = [*project["dependencies"], *project["optional-dependencies"]["codemode"]]
    wanted, installed = "\n".join([*own, *peers]), venv / "installed.txt"
    if installed.exists() and installed.read_text("utf-8") == wanted:
        return str(python)

    print(f"Installing the peers in {venv}", file=sys.stderr)
    try:
        subprocess.check_call([sys.executable, "-m", "venv", venv], stdout=2)
        (venv / "wanted.txt").write_text(wanted, "utf-8")
        subprocess.check_call(
            [python, "-m", "pip", "install", "-qr", venv / "wanted.txt"], stdout=2
        )
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"The peers could not be installed, so they are skipped: {error}", file=sys.stderr)
        return sys.executable
    (venv / "wanted.txt").replace(installed)
    return str(python)


def variables() -> dict[str, str]:
    """No key, proxy or tracing switch reaches a contestant, and bytecode is cached as usual."""
    passed = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    return passed | {"PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT)])}


def describe(python: str) -> str:
    """The machine, and the versions of what is measured."""
    command = [python, "-m", "benchmarks.machine"]
    return subprocess.check_output(command, cwd=ROOT, env=variables(), text=True).strip()

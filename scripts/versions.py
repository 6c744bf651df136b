"""Runs the tests on other versions, in an environment that it then removes. It needs `uv`.

python3 scripts/versions.py PYTHON [--lowest] [PYTEST ARGUMENTS]

PYTHON is an interpreter's path. With `--lowest`, each package that users get from pyproject.toml
is installed at the lowest version that is declared; the tests' own tools are the newest.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from environment import ROOT, script

_NOT_TRIED = ("dev", "docs", "transformers")  # the last is gigabytes


def lowest() -> str:
    """A pin for each requirement, at the lowest release that satisfies it."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [it for name, it in project["optional-dependencies"].items() if name not in _NOT_TRIED]
    wanted = "\n".join(it for group in [project["dependencies"], *extras] for it in group)
    command = ["uv", "pip", "compile", "-", "--quiet", "--no-deps", "--resolution=lowest-direct"]
    found = subprocess.run(command, input=wanted, text=True, stdout=subprocess.PIPE, check=True)
    return "\n".join(re.findall(r"^[\w.-]+==\S+", found.stdout, re.MULTILINE))


def main() -> int:
    if len(sys.argv) < 2 or not shutil.which("uv"):
        sys.exit(__doc__)
    interpreter, *arguments = [it for it in sys.argv[1:] if it != "--lowest"]
    with tempfile.TemporaryDirectory() as folder:
        pins, programs = Path(folder, "pins.txt"), Path(folder, "venv", "bin")
        pins.write_text(lowest() if "--lowest" in sys.argv else "")
        print(pins.read_text(), flush=True)
        python = str(programs / "python")
        subprocess.check_call(["uv", "venv", "--quiet", "--python", interpreter, programs.parent])
        install = ["uv", "pip", "install", "--quiet", "--python", python, "--constraint", pins]
        subprocess.check_call([*install, "--editable", ".[dev]"], cwd=ROOT)
        activated = os.environ | {"PATH": os.pathsep.join([str(programs), *os.get_exec_path()])}
        activated.pop("PYTHONDONTWRITEBYTECODE", None)
        tests = [python, "-m", "pytest", "-m", "not slow", "--numprocesses=logical", *arguments]
        return subprocess.call(tests, cwd=ROOT, env=activated)


if __name__ == "__main__":
    script(main)

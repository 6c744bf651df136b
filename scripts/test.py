"""Sets up .venv, and runs the tests: `python3 scripts/test.py [PYTEST ARGUMENTS]`.

Tests marked `slow` are left out; `-m slow` runs them instead. Paths count from the checkout.
"""

import subprocess
import sys

from environment import PYTHON, ROOT, install, script


def main() -> int:
    install("dev")
    return subprocess.call([PYTHON, "-m", "pytest", "-m", "not slow", *sys.argv[1:]], cwd=ROOT)


if __name__ == "__main__":
    script(main)

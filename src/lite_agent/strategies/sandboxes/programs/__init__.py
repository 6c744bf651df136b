"""Small programs that run in an interpreter of their own, with the standard library alone."""

from __future__ import annotations

import os
import sys
from functools import cache
from pathlib import Path
from typing import Literal


def program(name: Literal["launcher", "supervisor"]) -> tuple[str, ...]:
    """The start of a command line that runs one, also where this package cannot be read."""
    return (os.path.realpath(sys.executable), "-I", "-S", "-c", _source(name))


@cache
def _source(name: str) -> str:
    return Path(__file__).with_name(f"{name}.py").read_text(encoding="utf-8")

"""Prints what a reader needs to know of the machine and of this interpreter's packages."""

import os
import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path


def processor() -> str:
    with suppress(OSError):
        if named := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return named[1]
    return platform.machine()


def packages() -> list[str]:
    found = []
    requirements = Path(__file__).with_name("requirements.txt").read_text("utf-8")
    for name in re.findall(r"^(?!matplotlib)[\w-]+", requirements, re.MULTILINE):
        with suppress(PackageNotFoundError):
            found.append(f"{name} {version(name)}")
    return found


if __name__ == "__main__":
    system = f"{platform.system()}, Python {platform.python_version()}"
    print(f"{processor()}, {os.cpu_count()} cores, {system}; {', '.join(packages())}.")

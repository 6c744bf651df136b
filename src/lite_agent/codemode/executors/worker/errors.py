"""An error in words, with the lines of the model's own code."""

import linecache
import traceback

PROGRAM = "<program "
"""How the file name of each of the model's programs begins."""


def summary(error: BaseException) -> str:
    """An error's type and message."""
    return "".join(traceback.format_exception_only(error)).strip().removeprefix("__main__.")


def place(program: str, line: int, current: str) -> str:
    """A line of the model's code, with its number."""
    where = "" if program == current else " of an earlier program"
    return f"line {line}{where}: {linecache.getline(program, line).strip()[:200]}"


def describe(error: BaseException, current: str) -> str:
    """An error, after the lines of the model's own code that led to it."""
    spots = [(it.f_code.co_filename, line) for it, line in traceback.walk_tb(error.__traceback__)]
    said = summary(error)
    if isinstance(error, SyntaxError) and error.filename == current:
        spots.append((current, error.lineno or 1))
        said = f"{type(error).__name__}: {error.msg}"
    places = [place(name, line, current) for name, line in spots if name.startswith(PROGRAM)]
    if len(places) > 8:
        places[4:-4] = ["..."]
    return "\n".join([*places, said[: 2**20]])

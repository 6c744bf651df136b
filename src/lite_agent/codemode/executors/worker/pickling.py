"""Pickling a program's variables, with the modules and functions that `pickle` alone refuses.

These references are in stored sessions, so their forms must not change.
"""

import contextlib
import importlib
import io
import marshal
import pickle
import sys
import types
from typing import IO, Any

from .calls import Group


class Pickler(pickle.Pickler):
    """`variables` is the programs' namespace, and `provided` what the worker has put in it."""

    def __init__(
        self, file: IO[bytes], variables: dict[str, Any], provided: dict[str, Any]
    ) -> None:
        super().__init__(file)
        self._variables, self._provided = variables, provided

    def persistent_id(self, value: object) -> tuple[Any, ...] | None:
        """A reference, or None for a value that is pickled as usual."""
        if isinstance(value, types.ModuleType):
            inside = [it for it in sys.modules if it.startswith(f"{value.__name__}.")]
            return "module", value.__name__, inside
        if isinstance(value, io.IOBase) and value.closed:  # what `with open() as f` leaves
            return ("closed file",)
        if not isinstance(value, type | types.FunctionType | Group):
            return None
        for name, provided in self._provided.items():
            if value is provided:
                return "provided", name
        is_own = getattr(value, "__globals__", None) is self._variables
        if isinstance(value, types.FunctionType) and is_own and not value.__closure__:
            code = marshal.dumps(value.__code__)
            return "function", sys.version, code, value.__defaults__, value.__kwdefaults__
        if value.__module__ == "__main__":
            raise pickle.PicklingError("A class or a closure cannot be saved.")
        return None


class Unpickler(pickle.Unpickler):
    """Reads what `Pickler` wrote, for another process's `variables` and `provided`."""

    def __init__(
        self, file: IO[bytes], variables: dict[str, Any], provided: dict[str, Any]
    ) -> None:
        super().__init__(file)
        self._variables, self._provided = variables, provided

    def persistent_load(self, reference: tuple[Any, ...]) -> object:
        """What a reference stands for."""
        match reference:
            case "module", name, inside:
                for part in inside:
                    with contextlib.suppress(ImportError):
                        importlib.import_module(part)
                return importlib.import_module(name)
            case "provided", name:
                return self._provided[name]
            case "function", sys.version, code, defaults, keyword_defaults:
                function = types.FunctionType(marshal.loads(code), self._variables, None, defaults)
                function.__kwdefaults__ = keyword_defaults
                return function
            case ("closed file",):
                with io.StringIO() as closed:
                    return closed
        raise pickle.UnpicklingError("It is from another version of Python.")
